#include "pipe/manifest.h"

#include "base/memory.h"

void manifest_encode_record(struct writer *writer, const struct manifest_record *record)
{
	writer_write_u8(writer, record->type);
	writer_write_uint(writer, record->index, MANIFEST_INDEX_WIDTH);
	writer_write_text(writer, record->text, MAX_REASON_LENGTH);
}

enum decode_result manifest_decode_record(struct reader *reader, struct manifest_record *record,
					  char text[static MAX_REASON_LENGTH + 1])
{
	record->type = reader_read_u8(reader);
	record->index = (uint32_t)reader_read_uint(reader, MANIFEST_INDEX_WIDTH);
	record->text = text;
	reader_read_text(reader, text, MAX_REASON_LENGTH + 1);
	return reader_get_result(reader);
}

void manifest_flush_records(struct manifest *manifest)
{
	if (manifest->unflushed.size == 0)
		return;
	ARRAY_APPEND_DOUBLING(manifest->segments, manifest->segment_count,
			      slice_copy(manifest->unflushed.data, manifest->unflushed.size));
	slice_release(&manifest->unflushed);
}

static void append_record(struct manifest *manifest, const struct manifest_record *record)
{
	uint8_t buffer[MANIFEST_RECORD_HEADER_SIZE + MAX_REASON_LENGTH];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	manifest_encode_record(&writer, record);
	if (manifest->unflushed.size > 0 &&
	    slice_try_append(&manifest->unflushed, writer.data, writer.size))
		return;
	manifest_flush_records(manifest);
	manifest->unflushed =
		slice_copy_with_capacity(writer.data, writer.size, MANIFEST_SEGMENT_CAPACITY);
}

void manifest_init(struct manifest *manifest, uint32_t pipe_count)
{
	*manifest = (struct manifest){
		.entries = memory_allocate_zeroed(pipe_count, sizeof(struct manifest_entry)),
		.pipe_count = pipe_count,
	};
}

void manifest_clear(struct manifest *manifest)
{
	for (size_t i = 0; i < manifest->segment_count; i++)
		slice_release(&manifest->segments[i]);
	slice_release(&manifest->unflushed);
	free(manifest->segments);
	free(manifest->entries);
	free(manifest->error);
}

/* Derives `is_closed` and `is_resolved`, neither of which is ever reset. */
static void update_entry(struct manifest *manifest, uint32_t index)
{
	struct manifest_entry *entry = &manifest->entries[index];

	if (!entry->is_closed && entry->is_closed_upstream && entry->reference_count == 0) {
		entry->is_closed = true;
		manifest->closed_count++;
		append_record(manifest,
			      &(struct manifest_record){ MANIFEST_RECORD_CLOSED, index, "" });
	}
	if (!entry->is_resolved &&
	    (entry->is_received || entry->is_unsubscribed || entry->is_closed)) {
		entry->is_resolved = true;
		manifest->resolved_count++;
	}
}

void manifest_add_name(struct manifest *manifest, const struct manifest_record *record,
		       bool is_subscribed)
{
	manifest->entries[record->index].is_named = true;
	manifest->entries[record->index].is_unsubscribed = !is_subscribed;
	append_record(manifest, record);
	update_entry(manifest, record->index);
}

void manifest_set_error(struct manifest *manifest, const char *error)
{
	if (manifest->error)
		return;
	manifest->error = text_copy(error);
	append_record(manifest, &(struct manifest_record){ MANIFEST_RECORD_ERROR, 0, error });
}

void manifest_acquire_entry(struct manifest *manifest, uint32_t index)
{
	manifest->entries[index].reference_count++;
	manifest->reference_count++;
}

void manifest_release_entry(struct manifest *manifest, uint32_t index)
{
	manifest->entries[index].reference_count--;
	manifest->reference_count--;
	update_entry(manifest, index);
}

void manifest_mark_received(struct manifest *manifest, uint32_t index)
{
	manifest->received_count += !manifest->entries[index].is_received;
	manifest->entries[index].is_received = true;
	update_entry(manifest, index);
}

void manifest_mark_closed_upstream(struct manifest *manifest, uint32_t index)
{
	manifest->entries[index].is_closed_upstream = true;
	update_entry(manifest, index);
}

static bool is_missing(const struct manifest_entry *entry)
{
	return entry->is_named && !entry->is_unsubscribed && !entry->is_received;
}

struct manifest_summary manifest_summarize(const struct manifest *manifest)
{
	struct manifest_summary summary = {};

	for (uint32_t i = 0; i < manifest->pipe_count; i++) {
		const struct manifest_entry *entry = &manifest->entries[i];

		summary.subscribed_count += entry->is_named && !entry->is_unsubscribed;
		summary.missing_count += is_missing(entry);
		summary.unnamed_count += !entry->is_named && !entry->is_received;
	}
	return summary;
}

/* The records are in order of arrival, and a pipe can overtake the manifest that lists it. */
void manifest_visit_missing(const struct manifest *manifest, struct manifest_visitor *visitor)
{
	struct reader *name_records =
		memory_allocate_zeroed(manifest->pipe_count, sizeof(*name_records));
	char text[MAX_REASON_LENGTH + 1];
	struct manifest_record record;

	for (size_t i = 0; i < manifest->segment_count; i++) {
		struct reader reader =
			reader_create(manifest->segments[i].data, manifest->segments[i].size);

		for (struct reader start = reader;
		     manifest_decode_record(&reader, &record, text) == DECODE_OK; start = reader)
			if (record.type == MANIFEST_RECORD_NAME ||
			    record.type == MANIFEST_RECORD_ADDRESSEE)
				name_records[record.index] = start;
	}
	for (uint32_t i = 0; i < manifest->pipe_count; i++)
		if (is_missing(&manifest->entries[i]) &&
		    manifest_decode_record(&name_records[i], &record, text) == DECODE_OK)
			visitor->visit(visitor, record.text);
	free(name_records);
}
