#include "link/frame_reorder.h"

#include "base/memory.h"
#include "base/tree.h"

struct early_frame {
	RB_ENTRY(early_frame) tree_entry;
	struct frame frame;
};

static int compare_sequences(const struct early_frame *a, const struct early_frame *b)
{
	return (int32_t)(a->frame.header.sequence - b->frame.header.sequence);
}

TREE_GENERATE(early_frame_tree, early_frame, tree_entry, compare_sequences)

void frame_reorder_insert(struct frame_reorder *reorder, const struct frame *frame)
{
	struct early_frame *entry = NEW(struct early_frame);

	entry->frame.header = frame->header;
	if (RB_INSERT(early_frame_tree, &reorder->frames, entry)) {
		free(entry);
		return;
	}
	entry->frame.payload = slice_share(&frame->payload, 0, frame->payload.size);
	/* A small frame would keep its whole read buffer allocated. */
	slice_compact(&entry->frame.payload);
	reorder->size_bytes += sizeof(*entry) + frame->payload.size;
}

const struct frame_header *frame_reorder_peek(struct frame_reorder *reorder)
{
	const struct early_frame *entry = RB_MIN(early_frame_tree, &reorder->frames);

	return entry ? &entry->frame.header : nullptr;
}

struct frame frame_reorder_pop(struct frame_reorder *reorder)
{
	struct early_frame *entry = RB_MIN(early_frame_tree, &reorder->frames);
	struct frame frame = entry->frame;

	RB_REMOVE(early_frame_tree, &reorder->frames, entry);
	reorder->size_bytes -= sizeof(*entry) + frame.payload.size;
	free(entry);
	return frame;
}

void frame_reorder_clear(struct frame_reorder *reorder)
{
	while (frame_reorder_peek(reorder)) {
		struct frame frame = frame_reorder_pop(reorder);

		slice_release(&frame.payload);
	}
}
