#include "link/stream.h"

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

constexpr uint64_t MIN_REDELIVERY_BUDGET = 32 * MIB;

static int compare_streams(const struct stream *a, const struct stream *b)
{
	if (a->pipe_number != b->pipe_number)
		return COMPARE(a->pipe_number, b->pipe_number);
	return COMPARE(a->direction, b->direction);
}

TREE_GENERATE(stream_tree, stream, tree_entry, compare_streams)

void stream_table_init(struct stream_table *table, struct sequencer *sequencer)
{
	const struct link_config *config = sequencer->handshake->config;

	*table = (struct stream_table){ .config = config,
					.handshake = sequencer->handshake,
					.sequencer = sequencer };
	access_init(&table->access, table->handshake);
	TAILQ_INIT(&table->pending_streams);
	TAILQ_INIT(&table->send.unopened_streams);
	TAILQ_INIT(&table->send.flushing_streams);
	TAILQ_INIT(&table->recv.starved_streams);
	table->send.redelivery_budget.max_bytes =
		MAX(config->memory_budget->max_bytes, MIN_REDELIVERY_BUDGET);
}

void stream_table_clear(struct stream_table *table)
{
	access_clear(&table->access);
	compressor_clear(&table->send.compressor);
	free(table->interrupt_reason);
}

struct stream *stream_table_find(struct stream_table *table, enum stream_direction direction,
				 uint32_t pipe_number)
{
	struct stream key; /* not zeroed, since this runs for every frame */

	key.pipe_number = pipe_number;
	key.direction = direction;
	return RB_FIND(stream_tree, &table->tree, &key);
}

bool stream_table_has_pipe(struct stream_table *table, uint32_t pipe_number)
{
	return stream_table_find(table, STREAM_SEND, pipe_number) ||
	       stream_table_find(table, STREAM_RECV, pipe_number);
}

struct stream *stream_table_get_next(struct stream_table *table, struct stream *stream)
{
	return TREE_GET_NEXT(stream_tree, &table->tree, stream);
}

static bool is_pending(const struct stream *stream)
{
	return stream->pending_entry.tqe_prev != nullptr;
}

static void clear_pending(struct stream *stream)
{
	TAILQ_REMOVE(&stream->table->pending_streams, stream, pending_entry);
	stream->pending_entry.tqe_prev = nullptr;
}

struct stream *stream_table_pop_pending(struct stream_table *table)
{
	struct stream *stream = TAILQ_FIRST(&table->pending_streams);

	if (stream)
		clear_pending(stream);
	return stream;
}

void stream_mark_pending(struct stream *stream)
{
	if (!is_pending(stream))
		TAILQ_INSERT_TAIL(&stream->table->pending_streams, stream, pending_entry);
	task_wake(stream->table->sequencer->task);
}

static void handle_pipe_change(struct task *task)
{
	stream_mark_pending(CONTAINER_OF(task, struct stream, task));
}

void stream_register(struct stream *stream, struct stream_table *table,
		     enum stream_direction direction, uint32_t pipe_number)
{
	*stream = (struct stream){ .table = table,
				   .pipe_number = pipe_number,
				   .direction = direction };
	task_init(&stream->task, table->sequencer->task->scheduler, handle_pipe_change);
	RB_INSERT(stream_tree, &table->tree, stream);
	table->stream_count++;
}

void stream_unregister(struct stream *stream)
{
	if (is_pending(stream))
		clear_pending(stream);
	task_cancel(&stream->task);
	RB_REMOVE(stream_tree, &stream->table->tree, stream);
	stream->table->stream_count--;
}

bool stream_is_redeliverable(const struct stream *stream)
{
	const struct handshake *handshake = stream->table->handshake;
	const struct pipe_info *info = stream->pipe->info;

	/* A relay does not report which messages are durable at its subscribers. */
	return handshake->resume_timeout_ns > 0 && handshake->is_direct &&
	       info->kind != PIPE_BYTES && !info->is_duplex;
}

void stream_diagnose_window(struct stream *stream, uint64_t rate)
{
	const struct sequencer *sequencer = stream->table->sequencer;

	stream->pipe->is_window_limited =
		!sequencer->subflows &&
		bdp_matches_default_window(rate, bdp_estimator_get_rtt_ns(&sequencer->bdp));
}
