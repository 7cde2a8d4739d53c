#include "pipe/pipe.h"

#include <assert.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/unit_set.h"

constexpr size_t BASE_CHUNK_LIMIT = 512;
constexpr size_t BYTES_PER_EXTRA_CHUNK = 64;
constexpr size_t MAX_RESPONSE_BYTES = 64 << 20;
/* What a hop retains of a join or a result, besides the strings. */
constexpr size_t RESPONSE_COST = 64;
constexpr uint64_t MIN_HOLE_BACKLOG_BYTES = 64 << 20;
constexpr char SOURCE_CHANGED[] = "the source changed between two passes";

/* Most pipes skip nothing, and share this. */
static const struct seek EMPTY_SEEK = {};

/* A `pipe_info` with its strings and attributes, shared by the branches of a pipe. */
struct shared_info {
	struct pipe_info info;
	size_t reference_count;
	char strings[];
};

struct response_entry {
	STAILQ_ENTRY(response_entry) next;
	struct response response;
	char strings[];
};

static size_t get_string_size(const char *text)
{
	return (text ? strlen(text) : 0) + 1;
}

/* Copies `*text` into the zeroed `buffer`, points `*text` at it, and returns the copy's end. */
static char *pack_string(char *buffer, const char **text)
{
	size_t size = get_string_size(*text);

	if (*text)
		memcpy(buffer, *text, size);
	*text = buffer;
	return buffer + size;
}

static struct shared_info *get_shared_info(const struct pipe *pipe)
{
	return CONTAINER_OF(pipe->info, struct shared_info, info);
}

static struct pipe *allocate_pipe(struct shared_info *shared, struct task *producer,
				  struct budget *budget)
{
	struct pipe *pipe = NEW(struct pipe);

	shared->reference_count++;
	pipe->info = &shared->info;
	pipe->capacity = PIPE_CHUNK_SIZE;
	pipe->seek = &EMPTY_SEEK;
	pipe->status = STATUS_NONE;
	pipe->producer = producer;
	pipe->budget = budget;
	chunk_queue_init(&pipe->queue);
	STAILQ_INIT(&pipe->responses);
	return pipe;
}

struct pipe *pipe_create(const struct pipe_info *info, struct task *producer, struct budget *budget)
{
	struct shared_info *shared = memory_allocate_zeroed(
		1, sizeof(*shared) + get_string_size(info->name) +
			   get_string_size(info->origin.name) + info->attributes.size);

	shared->info = *info;
	char *end = pack_string(shared->strings, &shared->info.name);

	end = pack_string(end, &shared->info.origin.name);
	attribute_list_relocate(&shared->info.attributes, (uint8_t *)end);
	return allocate_pipe(shared, producer, budget);
}

struct pipe *pipe_create_from_template(const struct pipe *template_pipe, struct task *producer,
				       struct budget *budget)
{
	return allocate_pipe(get_shared_info(template_pipe), producer, budget);
}

struct pipe *pipe_create_reverse(struct pipe *pipe)
{
	struct pipe_info info = *pipe->info;

	info.kind = PIPE_BYTES;
	info.is_best_effort = false;
	pipe->reverse = pipe->info->kind == PIPE_BYTES
				? pipe_create_from_template(pipe, nullptr, nullptr)
				: pipe_create(&info, nullptr, nullptr);
	pipe->reverse->is_started = true;
	return pipe->reverse;
}

static void update_budget_charge(struct pipe *pipe)
{
	if (pipe->budget)
		budget_charge(pipe->budget, &pipe->charged_bytes, pipe->queue.size);
}

static void free_if_detached(struct pipe *pipe)
{
	struct shared_info *shared = get_shared_info(pipe);

	if (!pipe->is_producer_detached || !pipe->is_consumer_detached)
		return;
	while (pipe_peek_response(pipe))
		pipe_pop_response(pipe);
	if (--shared->reference_count == 0)
		free(shared);
	pipe_disable_rewind(pipe);
	if (pipe->seek != &EMPTY_SEEK)
		free((struct seek *)pipe->seek);
	free(pipe->reason);
	slice_release(&pipe->start_list);
	free(pipe);
}

size_t pipe_get_free_space(const struct pipe *pipe)
{
	return pipe_get_free_space_within(pipe, pipe->capacity);
}

size_t pipe_get_free_space_within(const struct pipe *pipe, size_t limit)
{
	if (pipe->budget)
		limit = MIN(limit, MAX(budget_get_upstream_share(pipe->budget, pipe->charged_bytes),
				       PIPE_MIN_CAPACITY));
	return limit > pipe->queue.size ? limit - pipe->queue.size : 0;
}

void pipe_enable_rewind(struct pipe *pipe)
{
	pipe->rewind_index = NEW(struct rewind_index);
}

void pipe_enable_relayed_rewind(struct pipe *pipe)
{
	pipe_enable_rewind(pipe);
	pipe->rewind_index->is_relayed = true;
}

void pipe_disable_rewind(struct pipe *pipe)
{
	if (pipe->rewind_index)
		rewind_index_clear(pipe->rewind_index);
	free(pipe->rewind_index);
	pipe->rewind_index = nullptr;
}

/* Returns false, with the pipe aborted, if a rewindable pipe had other data in an earlier pass. */
static bool verify_chunk(struct pipe *pipe, const struct chunk *chunk)
{
	const uint8_t *data = chunk->type == CHUNK_HOLE ? nullptr : chunk->slice.data;

	if (pipe->state == PIPE_OPEN &&
	    !rewind_index_add_bytes(pipe->rewind_index, data, chunk_get_size(chunk)))
		pipe_abort(pipe, "%s", SOURCE_CHANGED);
	return pipe->state != PIPE_ABORTED;
}

static void enqueue_chunk(struct pipe *pipe, struct chunk chunk)
{
	if (pipe->rewind_index && !verify_chunk(pipe, &chunk)) {
		slice_release(&chunk.slice);
		return;
	}
	assert(pipe->state == PIPE_OPEN);
	extent_add_chunk(&pipe->written, &chunk);
	pipe->hole_bytes += chunk.hole_size;
	pipe->is_partial |= chunk.type == CHUNK_GAP;
	if (pipe->is_consumer_detached) {
		slice_release(&chunk.slice);
		return;
	}
	chunk_queue_push(&pipe->queue, chunk);
	update_budget_charge(pipe);
	task_wake(pipe->consumer);
}

/* Gaps use no credit and prevent coalescing, so the chunk count needs a limit of its own. */
static bool is_too_fragmented(const struct pipe *pipe)
{
	return pipe->info->is_best_effort &&
	       pipe->queue.chunk_count >
		       BASE_CHUNK_LIMIT + pipe->queue.size / BYTES_PER_EXTRA_CHUNK;
}

void pipe_write_chunk(struct pipe *pipe, struct chunk chunk)
{
	if (pipe->is_dropping_message || is_too_fragmented(pipe))
		pipe_drop_chunk(pipe, chunk);
	else
		enqueue_chunk(pipe, chunk);
}

static bool allows_holes(const struct pipe_info *info)
{
	return info->kind == PIPE_BYTES && !info->is_duplex && !info->is_best_effort &&
	       !pipe_info_is_internal(info);
}

bool pipe_can_write_hole(const struct pipe *pipe, uint64_t size)
{
	return allows_holes(pipe->info) && size <= PIPE_MAX_HOLE_BYTES - pipe->hole_bytes;
}

void pipe_write_hole(struct pipe *pipe, uint64_t size)
{
	if (pipe_can_write_hole(pipe, size))
		enqueue_chunk(pipe, (struct chunk){ .type = CHUNK_HOLE, .hole_size = size });
	else if (allows_holes(pipe->info))
		pipe_abort(pipe, "a hole of %s exceeds the limit of %s for the holes of one pipe",
			   units_format_size(size).text,
			   units_format_size(PIPE_MAX_HOLE_BYTES).text);
	else
		pipe_abort(pipe, "a hole is invalid in this kind of pipe");
}

void pipe_drop_chunk(struct pipe *pipe, struct chunk chunk)
{
	pipe->is_dropping_message = !chunk_ends_message(&chunk);
	slice_release(&chunk.slice);
	if (!pipe->is_dropping_message)
		enqueue_chunk(pipe, (struct chunk){ .message_count = chunk.message_count,
						    .type = CHUNK_GAP });
}

void pipe_end(struct pipe *pipe, int status)
{
	if (pipe->state == PIPE_OPEN && pipe->rewind_index &&
	    !rewind_index_add_end(pipe->rewind_index))
		pipe_abort(pipe, "%s", SOURCE_CHANGED);
	if (pipe->state != PIPE_OPEN)
		return;
	pipe->state = PIPE_ENDED;
	pipe->has_seek = true;
	pipe->status = status;
	task_wake(pipe->consumer);
}

/* Takes ownership of `reason`. */
static void set_aborted(struct pipe *pipe, char *reason)
{
	pipe->state = PIPE_ABORTED;
	pipe->reason = reason;
	task_wake(pipe->consumer);
}

void pipe_abort(struct pipe *pipe, const char *format, ...)
{
	if (pipe->state == PIPE_OPEN)
		set_aborted(pipe, TEXT_FORMAT_VARARGS(format));
}

void pipe_cancel(struct pipe *pipe, const char *format, ...)
{
	bool is_fully_dequeued = pipe->is_started && pipe_is_drained(pipe);

	if (pipe->state != PIPE_ABORTED && !is_fully_dequeued)
		set_aborted(pipe, TEXT_FORMAT_VARARGS(format));
}

void pipe_set_seek(struct pipe *pipe, const struct seek *seek)
{
	if (pipe->has_seek)
		return;
	if (seek_needs_kept_data(seek))
		pipe->seek = memcpy(NEW(struct seek), seek, sizeof(*seek));
	pipe->has_seek = true;
	task_wake(pipe->consumer);
}

static void set_origin_seek(struct pipe *pipe, const struct seek *seek)
{
	assert(pipe->state == PIPE_OPEN && !pipe->has_seek);
	if (seek_needs_kept_data(seek)) {
		chunk_queue_clear(&pipe->queue);
		pipe->written = pipe->dequeued;
		update_budget_charge(pipe);
	}
	pipe_set_seek(pipe, seek);
}

void pipe_skip_prefix(struct pipe *pipe, const struct prefix *prefix)
{
	struct seek seek = { pipe->dequeued.bytes, .prefix = *prefix };

	set_origin_seek(pipe, prefix->size > seek.position ? &seek : &EMPTY_SEEK);
}

void pipe_start_delta(struct pipe *pipe)
{
	set_origin_seek(pipe, &(struct seek){ pipe->dequeued.bytes, .is_delta = true });
}

uint64_t pipe_get_skipped_bytes(const struct pipe *pipe)
{
	return seek_get_skipped_bytes(pipe->seek);
}

void pipe_interrupt(struct pipe *pipe)
{
	pipe->is_interrupted = true;
	task_wake(pipe->consumer);
}

void pipe_settle(struct pipe *pipe)
{
	if (!pipe->passes.is_settled)
		task_wake(pipe->consumer);
	pipe->passes.is_settled = true;
}

void pipe_set_reader_state(struct pipe *pipe, enum reader_state state)
{
	if (state != READER_RUNNING && state != pipe->reader_state)
		task_wake(pipe->consumer);
	pipe->reader_state = state;
}

const struct response *pipe_peek_response(const struct pipe *pipe)
{
	return STAILQ_EMPTY(&pipe->responses) ? nullptr : &STAILQ_FIRST(&pipe->responses)->response;
}

static size_t get_keys_size(const struct response *response)
{
	return response->kind == RESPONSE_KEPT ? response->kept.key_count * UNIT_KEY_SIZE : 0;
}

static size_t get_borrowed_size(const struct response *response)
{
	return get_string_size(response->subscriber.name) + get_string_size(response->reason) +
	       get_keys_size(response);
}

static bool is_progress_report(const struct response *response)
{
	return response->kind == RESPONSE_CONFIRM || response->kind == RESPONSE_KEPT;
}

void pipe_pop_response(struct pipe *pipe)
{
	struct response_entry *entry = STAILQ_FIRST(&pipe->responses);

	if (is_progress_report(&entry->response) && pipe->response_bytes <= MAX_RESPONSE_BYTES)
		pipe->response_bytes -= RESPONSE_COST + get_borrowed_size(&entry->response);
	STAILQ_REMOVE_HEAD(&pipe->responses, next);
	free(entry);
}

void pipe_detach_producer(struct pipe *pipe)
{
	pipe_abort(pipe, "%s", PIPE_CLOSED_EARLY);
	pipe->producer = nullptr;
	pipe->is_producer_detached = true;
	pipe->is_interrupted |= pipe_is_rewindable(pipe);
	task_wake(pipe->consumer);
	free_if_detached(pipe);
}

void pipe_start(struct pipe *pipe)
{
	if (pipe->is_started)
		return;
	pipe->is_started = true;
	task_wake(pipe->producer);
	task_wake(pipe->consumer);
}

void pipe_attach_consumer(struct pipe *pipe, struct task *consumer)
{
	pipe->consumer = consumer;
	task_wake(consumer);
}

struct pipe *pipe_claim_reverse(struct pipe *pipe, struct task *producer, struct budget *budget)
{
	struct pipe *reverse = pipe->reverse;

	pipe->reverse = nullptr;
	reverse->producer = producer;
	reverse->budget = budget;
	return reverse;
}

void pipe_move_manifest_entry(struct pipe *pipe, struct pipe *destination)
{
	destination->manifest_hook = pipe->manifest_hook;
	destination->manifest_index = pipe->manifest_index;
	pipe->manifest_hook = nullptr;
}

void pipe_set_capacity(struct pipe *pipe, size_t capacity)
{
	if (capacity > pipe->capacity)
		task_wake(pipe->producer);
	pipe->capacity = capacity;
}

void pipe_set_suspended(struct pipe *pipe, bool is_suspended)
{
	pipe->is_suspended = is_suspended;
	task_wake(pipe->consumer);
}

bool pipe_is_superseded_by(const struct pipe *pipe, const struct pipe *other)
{
	return pipe->is_suspended && pipe->state == PIPE_OPEN && pipe->info->kind == PIPE_BYTES &&
	       !pipe->info->is_duplex && !other->is_suspended && other->state != PIPE_ABORTED &&
	       !id_is_equal(&pipe->info->origin.id, &other->info->origin.id) &&
	       strcmp(pipe->info->name, other->info->name) == 0;
}

void pipe_set_blocked(struct pipe *pipe, bool is_blocked)
{
	if (is_blocked != pipe->is_blocked)
		task_wake(pipe->producer);
	pipe->is_blocked = is_blocked;
}

void pipe_set_idle(struct pipe *pipe, bool is_idle)
{
	if (is_idle != pipe->passes.is_idle)
		task_wake(pipe->producer);
	pipe->passes.is_idle = is_idle;
}

void pipe_set_group_route(struct pipe *pipe, enum group_route route)
{
	if (route != pipe->passes.route)
		task_wake(pipe->producer);
	pipe->passes.route = route;
}

void pipe_set_join_postponed(struct pipe *pipe, bool is_postponed)
{
	if (is_postponed != pipe->is_join_postponed)
		task_wake(pipe->producer);
	pipe->is_join_postponed = is_postponed;
}

void pipe_rewind(struct pipe *pipe, uint64_t offset)
{
	assert(pipe->state != PIPE_ABORTED);
	pipe->written.bytes = rewind_index_seek_checkpoint(pipe->rewind_index, offset);
	pipe->dequeued = pipe->consumed = pipe->written;
	pipe->hole_bytes = pipe->released_bytes = 0;
	pipe->state = PIPE_OPEN;
	pipe->passes.is_rewind_pending = true;
	chunk_queue_clear(&pipe->queue);
	update_budget_charge(pipe);
	task_wake(pipe->producer);
}

void pipe_complete_rewind(struct pipe *pipe, uint64_t position)
{
	pipe_rewind(pipe, position);
	pipe->passes.is_rewind_pending = false;
	task_wake(pipe->consumer);
}

static void record_dequeue(struct pipe *pipe, const struct chunk *chunk)
{
	extent_add_chunk(&pipe->dequeued, chunk);
	update_budget_charge(pipe);
	task_wake(pipe->producer);
}

void pipe_set_verifying(struct pipe *pipe, bool is_verifying)
{
	if (is_verifying != pipe->is_verifying)
		task_wake(pipe->producer);
	pipe->is_verifying = is_verifying;
}

void pipe_wake_consumer(struct pipe *pipe)
{
	task_wake(pipe->consumer);
}

bool pipe_pop_chunk(struct pipe *pipe, struct extent limit, struct chunk *chunk)
{
	const struct chunk *next = chunk_queue_peek(&pipe->queue);
	bool is_hole = next && next->type == CHUNK_HOLE;

	if (!chunk_queue_pop(&pipe->queue, pipe->info->kind, limit, chunk))
		return false;
	record_dequeue(pipe, chunk);
	if (is_hole)
		pipe->released_bytes = pipe->dequeued.bytes;
	return true;
}

bool pipe_pop_hole(struct pipe *pipe, uint64_t max_size, struct chunk *chunk)
{
	if (!chunk_queue_pop_hole(&pipe->queue, max_size, chunk))
		return false;
	record_dequeue(pipe, chunk);
	pipe->released_bytes = pipe->dequeued.bytes;
	return true;
}

uint64_t pipe_get_queued_bytes(const struct pipe *pipe)
{
	return pipe->written.bytes - pipe->dequeued.bytes;
}

uint64_t pipe_get_backlog_cost(const struct pipe *pipe)
{
	return pipe->queue.size + pipe->dequeued.bytes -
	       MAX(pipe->consumed.bytes, pipe->released_bytes);
}

bool pipe_has_hole_backlog(const struct pipe *pipe, uint64_t sent_bytes, uint64_t consumed_bytes)
{
	return pipe->hole_bytes > 0 &&
	       sent_bytes - MIN(consumed_bytes, sent_bytes) > MIN_HOLE_BACKLOG_BYTES;
}

void pipe_requeue_chunks(struct pipe *pipe, struct chunk_queue *chunks, struct extent dequeued)
{
	chunk_queue_prepend(&pipe->queue, chunks);
	pipe->dequeued = dequeued;
	update_budget_charge(pipe);
}

void pipe_mark_consumed(struct pipe *pipe, struct extent position)
{
	if (position.bytes <= pipe->consumed.bytes && position.messages <= pipe->consumed.messages)
		return;
	pipe->consumed.bytes = MAX(pipe->consumed.bytes, position.bytes);
	pipe->consumed.messages = MAX(pipe->consumed.messages, position.messages);
	task_wake(pipe->producer);
}

void pipe_mark_forwarded(struct pipe *pipe, uint64_t pending_bytes)
{
	/* The last bytes that a sink consumes may go unreported, and a sender may wait for them. */
	constexpr uint64_t unreported_bytes = 2 * PIPE_HOLE_PROGRESS_BYTES;
	struct extent position = pipe->dequeued;

	if (pipe->hole_bytes > 0 && pending_bytes > unreported_bytes)
		position.bytes -= MIN(pending_bytes - unreported_bytes, position.bytes);
	pipe->released_bytes = pipe->dequeued.bytes;
	pipe_mark_consumed(pipe, position);
}

void pipe_confirm_durable(struct pipe *pipe, uint64_t message_count)
{
	pipe->reports_durability = true;
	if (message_count <= pipe->durable_message_count)
		return;
	pipe->durable_message_count = message_count;
	task_wake(pipe->producer);
}

bool pipe_has_volatile_messages(const struct pipe *pipe)
{
	return pipe->consumed.messages > pipe->durable_message_count;
}

bool pipe_is_drained(const struct pipe *pipe)
{
	return pipe->state != PIPE_OPEN && !chunk_queue_peek(&pipe->queue);
}

static void enqueue_response(struct pipe *pipe, const struct response *response)
{
	struct response_entry *entry =
		memory_allocate_zeroed(1, sizeof(*entry) + get_borrowed_size(response));

	entry->response = *response;
	char *keys = pack_string(pack_string(entry->strings, &entry->response.subscriber.name),
				 &entry->response.reason);

	if (get_keys_size(response) > 0)
		entry->response.kept.keys =
			memcpy(keys, response->kept.keys, get_keys_size(response));
	STAILQ_INSERT_TAIL(&pipe->responses, entry, next);
	task_wake(pipe->producer);
}

/*
 * Every hop up to the origin stores each subscriber, so their responses are bounded here. The
 * subscriber that exceeds the limit fails, so that the pipe cannot succeed while others are
 * ignored.
 */
static void enqueue_subscriber_response(struct pipe *pipe, struct response response)
{
	if (pipe->response_bytes > MAX_RESPONSE_BYTES)
		return;
	pipe->response_bytes += RESPONSE_COST + get_borrowed_size(&response);
	if (pipe->response_bytes > MAX_RESPONSE_BYTES) {
		response.kind = RESPONSE_FAILED;
		response.reason = "too many receivers: responses exceed the limit of 64M";
	}
	enqueue_response(pipe, &response);
}

static bool is_duplicate_response(struct pipe *pipe, const struct response *response)
{
	const struct response_entry *last = STAILQ_LAST(&pipe->responses, response_entry, next);

	return response->kind == RESPONSE_ALL_QUERIED && last &&
	       last->response.kind == RESPONSE_ALL_QUERIED;
}

void pipe_send_response(struct pipe *pipe, const struct response *response)
{
	if (pipe->is_producer_detached)
		return;
	if (!id_is_nil(&response->subscriber.id))
		enqueue_subscriber_response(pipe, *response);
	else if (!is_progress_report(response) && !is_duplicate_response(pipe, response))
		enqueue_response(pipe, response);
}

void pipe_detach_consumer(struct pipe *pipe)
{
	if (pipe->dedup_hook)
		pipe->dedup_hook->release(pipe);
	if (pipe->manifest_hook)
		pipe->manifest_hook->release(pipe);
	if (pipe->reverse)
		pipe_detach_producer(pipe_claim_reverse(pipe, nullptr, nullptr));
	chunk_queue_clear(&pipe->queue);
	update_budget_charge(pipe);
	pipe->consumer = nullptr;
	pipe->is_consumer_detached = true;
	task_wake(pipe->producer);
	free_if_detached(pipe);
}

void pipe_reject(struct pipe *pipe, const char *format, ...)
{
	char *reason = TEXT_FORMAT_VARARGS(format);

	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_FAILED,
						     .byte_count = pipe->consumed.bytes,
						     .status = STATUS_NONE,
						     .reason = reason });
	free(reason);
	pipe_detach_consumer(pipe);
}

void pipe_decline(struct pipe *pipe, const char *reason)
{
	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_DECLINE,
						     .status = STATUS_NONE,
						     .reason = reason });
	pipe_detach_consumer(pipe);
}
