/*
 * Arbitration of a sink among pipes: a FIFO lock. A byte pipe keeps the lock until its result; a
 * message pipe yields it at a message boundary, unless the sink is SINK_EXCLUSIVE. A pipe that
 * waits is spooled if it would otherwise cause head-of-line blocking, or deadlock the lock's owner.
 */
#pragma once

#include "base/units.h"
#include "endpoint/sink_buffer.h"

/* A sink that makes no progress for this long is stalled, not merely slow. */
constexpr uint64_t SINK_STALL_THRESHOLD_NS = 500 * MILLISECOND;

/*
 * One pipe's handle on the lock of `sink`, with the data that waits for it.
 *
 *   unlocked -> waiting -> held -> unlocked; held -> waiting by sink_lock_defer_commit()
 *
 * The state is the position of `buffer.client` in `sink->lock_queue`.
 */
struct sink_lock {
	struct sink *sink; /* nullptr for a refused pipe, which never requests the lock */
	struct sink_buffer buffer;
	bool is_spooling; /* data that the sink cannot accept is spooled, not left in the pipe */
	bool is_spooling_until_held; /* the owner was starved while this pipe waited */
	bool can_yield; /* since it acquired the lock, the pipe has written or had no output */
};

bool sink_lock_is_held(const struct sink_lock *lock);

/* Whether the lock is held or waited for. */
bool sink_lock_is_requested(const struct sink_lock *lock);

/* Whether another pipe owns the lock and has no data, which may be queued behind this pipe's. */
bool sink_lock_is_owner_starved(const struct sink_lock *lock);

/* Returns the bytes of this pipe that the sink has accepted and not written. */
uint64_t sink_lock_get_unwritten_bytes(const struct sink_lock *lock);

/* Yields or requests the lock as needed, and moves data to the sink or to the spool. */
[[nodiscard]] enum sink_buffer_result sink_lock_move_data(struct sink_lock *lock);

/* Requests the lock, if it is not requested yet. The client's task is woken when it is granted. */
void sink_lock_request(struct sink_lock *lock);

/* Releases the lock or cancels the request. The owner must have no unwritten bytes. */
void sink_lock_release(struct sink_lock *lock);

/*
 * Group commit, for a back end in SINK_COMMITTING: passes the lock to the next pipe if that has
 * ended, so that one flush serves both. The present owner commits when it gets the lock back.
 * Returns false if the back end must commit now.
 */
[[nodiscard]] bool sink_lock_defer_commit(struct sink *sink);
