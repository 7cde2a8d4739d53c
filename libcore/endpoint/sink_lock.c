#include "endpoint/sink_lock.h"

#include <stdlib.h>

/* Bounds a group commit, so that a steady flow of pipes cannot postpone it for ever. */
constexpr unsigned MAX_DEFERRED_COMMITS = 1024;

bool sink_lock_is_held(const struct sink_lock *lock)
{
	return lock->sink && TAILQ_FIRST(&lock->sink->lock_queue) == &lock->buffer.client;
}

bool sink_lock_is_requested(const struct sink_lock *lock)
{
	return lock->buffer.client.lock_entry.tqe_prev != nullptr;
}

bool sink_lock_is_owner_starved(const struct sink_lock *lock)
{
	const struct pipe *owner = sink_get_current_pipe(lock->sink);

	return owner && !sink_lock_is_held(lock) && sink_get_unwritten_bytes(lock->sink) == 0 &&
	       owner->state == PIPE_OPEN && owner->queue.size == 0;
}

uint64_t sink_lock_get_unwritten_bytes(const struct sink_lock *lock)
{
	return sink_lock_is_held(lock) ? sink_get_unwritten_bytes(lock->sink) : 0;
}

void sink_lock_request(struct sink_lock *lock)
{
	struct sink *sink = lock->sink;

	if (sink_lock_is_requested(lock))
		return;
	TAILQ_INSERT_TAIL(&sink->lock_queue, &lock->buffer.client, lock_entry);
	if (sink_lock_is_held(lock)) {
		sink->last_progress_ns = task_get_time(&sink->task);
		task_wake(&sink->task);
	} else {
		task_wake(TAILQ_FIRST(&sink->lock_queue)->task); /* so that it can yield */
	}
}

/* Resets the sink for the client that is now first in `lock_queue`. */
static void switch_owner(struct sink *sink)
{
	free(sink->error);
	sink->error = nullptr;
	sink->exit_status = STATUS_NONE;
	sink->state = SINK_WRITING;
	sink_record_write(sink, 0);
}

void sink_lock_release(struct sink_lock *lock)
{
	struct sink *sink = lock->sink;
	struct sink_client *client = &lock->buffer.client;
	bool was_held = sink_lock_is_held(lock);

	if (!sink_lock_is_requested(lock))
		return;
	if (sink->last_deferred == client) {
		sink->last_deferred = nullptr;
		sink->deferred_count = 0;
	}
	TAILQ_REMOVE(&sink->lock_queue, client, lock_entry);
	client->lock_entry.tqe_prev = nullptr;
	lock->can_yield = false;
	if (was_held) {
		switch_owner(sink);
		task_wake(&sink->task);
	}
}

bool sink_lock_defer_commit(struct sink *sink)
{
	struct sink_client *last =
		sink->last_deferred ? sink->last_deferred : TAILQ_FIRST(&sink->lock_queue);
	struct sink_client *next = TAILQ_NEXT(last, lock_entry);

	if (!next || next->pipe->state != PIPE_ENDED ||
	    sink->deferred_count == MAX_DEFERRED_COMMITS)
		return false;
	TAILQ_REMOVE(&sink->lock_queue, next, lock_entry);
	TAILQ_INSERT_HEAD(&sink->lock_queue, next, lock_entry);
	sink->last_deferred = last;
	sink->deferred_count++;
	switch_owner(sink);
	return true;
}

static bool should_request(const struct sink_lock *lock)
{
	const struct sink_buffer *buffer = &lock->buffer;
	const struct pipe *pipe = buffer->client.pipe;
	bool is_shared = lock->sink->sharing == SINK_SHARED;

	if (sink_lock_is_requested(lock))
		return false;
	if (buffer->is_atomic || pipe->state == PIPE_ABORTED)
		return sink_buffer_has_output(buffer) || pipe->state == PIPE_ENDED;
	if (sink_buffer_has_output(buffer) || sink_buffer_is_drained(buffer))
		return true;
	if (sink_buffer_can_interleave(buffer))
		return !is_shared && !sink_get_current_pipe(lock->sink);
	/* Files queue before they have data, and so keep the order of the sender's operands. */
	return !is_shared || pipe->info->size != SIZE_UNKNOWN;
}

static enum sink_access get_access(const struct sink_lock *lock)
{
	if (!sink_lock_is_held(lock))
		return SINK_ACCESS_NONE;
	bool is_contended = lock->sink->sharing != SINK_EXCLUSIVE &&
			    TAILQ_NEXT(&lock->buffer.client, lock_entry) &&
			    sink_buffer_can_interleave(&lock->buffer);

	return is_contended ? SINK_ACCESS_CONTENDED : SINK_ACCESS_FULL;
}

/* Sets `is_spooling` and `is_spooling_until_held`, and arms the timer that detects a stall. */
static void update_spool_mode(struct sink_lock *lock)
{
	const struct pipe *pipe = lock->buffer.client.pipe;
	struct task *task = lock->buffer.client.task;
	bool is_waiting = sink_lock_is_requested(lock) && !sink_lock_is_held(lock);
	bool is_reader_paused = pipe->reader_state != READER_RUNNING;
	bool is_blocking_others = pipe->reader_state == READER_HEAD_OF_LINE_BLOCKING;

	lock->is_spooling = false;
	lock->is_spooling_until_held &= is_waiting;
	if (!is_blocking_others && (!is_waiting || pipe->queue.size == 0))
		return;
	if (lock->is_spooling_until_held) {
		lock->is_spooling = is_reader_paused || pipe->state == PIPE_OPEN;
		return;
	}
	/*
	 * Under flow control a file can simply wait. A source command may be blocked on this pipe,
	 * while the lock's owner waits for the command's other output.
	 */
	if (!is_reader_paused && (pipe->info->size != SIZE_UNKNOWN || pipe->state != PIPE_OPEN))
		return;
	bool is_stalled =
		task_poll_deadline(task, lock->sink->last_progress_ns + SINK_STALL_THRESHOLD_NS);

	if (sink_lock_is_owner_starved(lock) && (is_stalled || is_reader_paused))
		lock->is_spooling_until_held = true;
	else if (is_stalled && is_waiting)
		task_wake_at(task, task_get_time(task) + SINK_STALL_THRESHOLD_NS);
	lock->is_spooling = lock->is_spooling_until_held || (is_stalled && is_blocking_others);
}

enum sink_buffer_result sink_lock_move_data(struct sink_lock *lock)
{
	struct sink *sink = lock->sink;
	struct sink_buffer *buffer = &lock->buffer;
	enum sink_buffer_result result;

	if (get_access(lock) == SINK_ACCESS_CONTENDED && lock->can_yield &&
	    buffer->contiguous_bytes == 0 && sink_get_unwritten_bytes(sink) == 0)
		sink_lock_release(lock);
	do {
		if (should_request(lock))
			sink_lock_request(lock);
		update_spool_mode(lock);
		result = sink_buffer_move_data(buffer, sink, get_access(lock), lock->is_spooling);
	} while (should_request(lock));
	lock->can_yield |= sink_lock_is_held(lock) &&
			   (sink_get_unwritten_bytes(sink) > 0 || !sink_buffer_has_output(buffer));
	return result;
}
