/*
 * The pipe: the one interface between endpoints, links, groups and the switch.
 *
 * A pipe is a passive queue between one producer and one consumer. Each side modifies it through
 * its own functions, which wake the other side's task, and may read the public fields. It is freed
 * when both sides have detached.
 *
 *   producer:  create, (start), write..., end or abort, read responses, detach
 *   consumer:  attach, (join), pop and consume..., send a result, detach
 *
 * A producer that detaches early aborts the pipe. A detached consumer sends no more responses, so
 * whatever it has not confirmed by then has failed.
 */
#pragma once

#include "base/budget.h"
#include "base/scheduler.h"
#include "base/text.h"
#include "pipe/chunk.h"
#include "pipe/rewind_index.h"

constexpr char PIPE_SUPERSEDED[] = "its sender was disconnected, and the name was sent again";
constexpr char PIPE_CLOSED_EARLY[] = "sender closed the pipe before end of data";
constexpr char PIPE_NO_FURTHER_PASS[] = "the sender starts no further pass";

constexpr size_t PIPE_MIN_CAPACITY = 16 << 10; /* any pipe may queue this, whatever the budget */
constexpr size_t PIPE_CHUNK_SIZE = 256 << 10;  /* the usual size of a bulk chunk */
/* Of all holes in one pipe. It bounds the zeroes that a few bytes from a peer can stand for. */
constexpr uint64_t PIPE_MAX_HOLE_BYTES = UINT64_C(1) << 50;
/* A link reports the progress of a sink at least this often, if the pipe has holes. */
constexpr uint64_t PIPE_HOLE_PROGRESS_BYTES = 2 << 20;

/*
 * The state of the data:
 *
 *   OPEN  -> ENDED     pipe_end()
 *   OPEN  -> ABORTED   pipe_abort(), pipe_cancel(), pipe_detach_producer()
 *   ENDED -> ABORTED   pipe_cancel(), unless the pipe is started and drained
 *   ENDED -> OPEN      pipe_rewind()
 *
 * `is_started`, `is_producer_detached` and `is_consumer_detached` are independent of this state and
 * of each other. Each can become true in any state, and is never reset.
 */
enum pipe_state : uint8_t {
	PIPE_OPEN,
	PIPE_ENDED,   /* all data has been written; some may still be queued */
	PIPE_ABORTED, /* the queued data is valid but incomplete */
};

/* Whether a message pipe was open before: at a receiver that restarted, or in a rejoined group. */
enum pipe_history : uint8_t {
	PIPE_HISTORY_NONE,
	PIPE_HISTORY_UNCONFIRMED, /* no message became durable, so it starts again at the first */
	PIPE_HISTORY_CONFIRMED,   /* it continues after the last durable message */
};

/* A one-way link has no credit to withhold, so it applies backpressure by not reading. */
enum reader_state : uint8_t {
	READER_RUNNING,
	READER_PAUSED,                /* because this pipe's queue is full */
	READER_HEAD_OF_LINE_BLOCKING, /* the same, and other pipes wait behind this one */
};

/* Whether a rewindable pipe leads to a group, which serves late receivers in further passes. */
enum group_route : uint8_t {
	GROUP_ROUTE_NONE,
	GROUP_ROUTE_LOCAL,  /* the consumer is the group */
	GROUP_ROUTE_REMOTE, /* through relays, whose groups stay open until pipe_settle() */
};

/*
 * What the two sides of a pipe tell each other about further passes; see pipe/tee.h. A link to a
 * relay mirrors it (link/pass_exchange.h). It is all zeroes for a pipe that has a single pass.
 */
struct pass_signals {
	/* From the consumer. */
	enum group_route route; /* by pipe_set_group_route(), at most once */
	bool is_idle; /* by pipe_set_idle(): no subscriber needs the data at `dequeued` now */
	bool is_rewind_pending; /* the producer must continue at `written`, and clear this */

	/* From the producer. */
	bool is_resumable; /* from the start: a restarted origin continues after kept data */
	bool is_settled;   /* by pipe_settle() */
	bool is_awaited;   /* a group's receiver is late or has stalled, and needs a pass */
};

/* How a receiver that restarts can get the pipe again, and so use the data that it has kept. */
enum pipe_recovery : uint8_t {
	PIPE_RECOVERY_NONE,
	PIPE_RECOVERY_SEEK,      /* on a link: the origin skips the prefix that the sink reports */
	PIPE_RECOVERY_PASS,      /* in a group: a further pass, while the sender has the pipe */
	PIPE_RECOVERY_LATE_PASS, /* the same, and this receiver is late, so its sink may report */
};

struct pipe {
	const struct pipe_info *info;
	/*
	 * The reverse half of a duplex pipe, until the consumer calls pipe_claim_reverse().
	 * Whichever side sees one half fail must abort the other.
	 */
	struct pipe *reverse;

	struct chunk_queue queue;
	struct extent written;  /* by the producer */
	struct extent dequeued; /* from `queue` */
	struct extent consumed; /* irrevocably, by the consumer: this returns flow control credit */
	size_t capacity;        /* the consumer's soft limit on `queue.size` */
	uint64_t hole_bytes;    /* the part of `written.bytes` that is holes */

	/* The consumed messages that would survive a crash of the receiver or of its machine. */
	uint64_t durable_message_count;
	bool needs_durability; /* set by a producer that retains messages until they are durable */
	bool reports_durability; /* the consumer has called pipe_confirm_durable() */
	enum pipe_history history;
	bool is_withheld; /* set by a consumer that writes nothing before the pipe has ended */

	/* For attempts; see pipe/attempt.h. */
	bool is_abort_final;          /* set before pipe_abort() if no attempt will follow */
	bool is_interrupted;          /* by pipe_interrupt() */
	struct slice start_list;      /* set before pipe_start(); the consumer may release it */
	uint64_t min_join_timeout_ns; /* set by a consumer that waits longer for subscribers */

	/* For continuing after a restart; see pipe/prefix.h. */
	const struct seek *seek;     /* all zeroes until `has_seek` */
	bool has_seek;               /* by pipe_set_seek(), pipe_skip_prefix() or pipe_end() */
	bool is_seekable;            /* set by a source that can call pipe_skip_prefix() */
	enum pipe_recovery recovery; /* set by a link or a group */
	bool is_verifying; /* the consumer takes no data before the seek, and needs no credit */

	struct pass_signals passes;

	enum pipe_state state;
	/*
	 * Messages of the source are missing without a failure: a live pipe has a gap, was joined
	 * late or was interrupted. The producer sets it at the latest before pipe_end().
	 */
	bool is_partial;
	char *reason; /* in PIPE_ABORTED */
	int status;   /* in PIPE_ENDED: the exit status of the source command, or STATUS_NONE */

	struct id limiting_subscriber; /* set by the consumer: the slowest subscriber, or nil */
	bool is_subscriber_silent;     /* the feedback of `limiting_subscriber` is overdue */

	bool is_started; /* the join phase is over: sinks may open, and data may be forwarded */
	bool is_join_postponed; /* the consumer has queued it behind pipes that are being sent */
	bool is_blocked; /* the consumer waits for a receiver, not merely for its own scheduling */
	bool is_suspended;      /* the link that it arrives on waits to resume */
	bool is_window_limited; /* set by a link: probably by the window of its one connection */
	enum reader_state reader_state;
	bool is_producer_detached;
	bool is_consumer_detached;

	/* Private to pipe/. */
	bool is_dropping_message; /* until the end of a message that has lost a fragment */
	uint32_t manifest_index;
	struct rewind_index *rewind_index; /* nullptr unless it is rewindable */
	uint64_t released_bytes; /* up to which dequeued data takes no memory, if not consumed */
	struct pipe_hook *manifest_hook; /* of the manifest that lists the pipe, or nullptr */
	struct pipe_hook *dedup_hook;    /* of its dedup_cache entry, or nullptr */
	struct task *producer;
	struct task *consumer;
	STAILQ_HEAD(, response_entry) responses;
	size_t response_bytes; /* the cumulative size of all responses from subscribers */
	struct budget *budget;
	uint64_t charged_bytes;
};

/* Embedded in a record that refers to a pipe. pipe_detach_consumer() calls `release`. */
struct pipe_hook {
	void (*release)(struct pipe *pipe);
};

/* Producer side. */

/* `info` is copied. Queued data is charged to `budget`, unless that is nullptr. */
struct pipe *pipe_create(const struct pipe_info *info, struct task *producer,
			 struct budget *budget);

/* Creates a pipe that shares the `info` of `template_pipe`, as for a branch of a tee. */
struct pipe *pipe_create_from_template(const struct pipe *template_pipe, struct task *producer,
				       struct budget *budget);

/* Creates the reverse half of a duplex pipe, which carries bytes. The caller is its consumer. */
struct pipe *pipe_create_reverse(struct pipe *pipe);

/*
 * Declares, before the first write, that the producer can write the data again: see pipe_rewind().
 * The pipe is aborted if that data differs, at the latest by pipe_end().
 */
void pipe_enable_rewind(struct pipe *pipe);

/* The same for a producer that gets the data again from upstream, where it is verified. */
void pipe_enable_relayed_rewind(struct pipe *pipe);

/* For such a producer: completes pipe_rewind(). Data follows from `position` <= `written`. */
void pipe_complete_rewind(struct pipe *pipe, uint64_t position);

/* Tells the groups behind relays that the origin waits for no further machine to join. */
void pipe_settle(struct pipe *pipe);

/* Returns the bytes that fit within `capacity` and the budget. Writing more is allowed. */
size_t pipe_get_free_space(const struct pipe *pipe);

/* The same, with `limit` in place of `capacity`. */
size_t pipe_get_free_space_within(const struct pipe *pipe, size_t limit);

/* Takes ownership of `chunk`. A best-effort pipe drops it if the queue is too fragmented. */
void pipe_write_chunk(struct pipe *pipe, struct chunk chunk);

/* Whether the pipe may have a hole of `size` more bytes. Only one-way byte pipes have any. */
bool pipe_can_write_hole(const struct pipe *pipe, uint64_t size);

/* Appends `size` zeroes, at least 1, as a hole. Aborts the pipe unless pipe_can_write_hole(). */
void pipe_write_hole(struct pipe *pipe, uint64_t size);

/* Discards `chunk` and the rest of its message from a best-effort pipe, and queues a gap. */
void pipe_drop_chunk(struct pipe *pipe, struct chunk chunk);

/* Each has no effect in a state for which `enum pipe_state` lists no transition. */
void pipe_end(struct pipe *pipe, int status);
void pipe_abort(struct pipe *pipe, const char *format, ...) PRINTF_LIKE(2, 3);
void pipe_cancel(struct pipe *pipe, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * For the origin: sets the seek. If `prefix` is longer than the dequeued data, discards the queue,
 * and the producer must continue after `prefix`. Otherwise nothing is skipped.
 */
void pipe_skip_prefix(struct pipe *pipe, const struct prefix *prefix);

/* Likewise: discards the queue, and the producer must write a delta (pipe/delta.h). */
void pipe_start_delta(struct pipe *pipe);

/* For any other producer. It has no effect on a pipe that has its seek. */
void pipe_set_seek(struct pipe *pipe, const struct seek *seek);

/* Returns the bytes of the source that the pipe does not carry, because they were kept. */
uint64_t pipe_get_skipped_bytes(const struct pipe *pipe);

/* Tells the consumer to wait no longer for subscribers that are absent, and not to rewind. */
void pipe_interrupt(struct pipe *pipe);

void pipe_set_reader_state(struct pipe *pipe, enum reader_state state);
void pipe_set_suspended(struct pipe *pipe, bool is_suspended);

/* Returns the oldest queued response, or nullptr. Its strings are never nullptr. */
const struct response *pipe_peek_response(const struct pipe *pipe);
void pipe_pop_response(struct pipe *pipe);

void pipe_detach_producer(struct pipe *pipe);

/*
 * Ends the join phase. The producer calls it once enough subscribers have joined, and a consumer
 * may if it is certain to have exactly one.
 */
void pipe_start(struct pipe *pipe);

/* Consumer side. */

/* Sets or replaces the consumer's task, and wakes it. */
void pipe_attach_consumer(struct pipe *pipe, struct task *consumer);

/* Returns the reverse half, of which the caller becomes the producer. */
struct pipe *pipe_claim_reverse(struct pipe *pipe, struct task *producer, struct budget *budget);

/* Makes `destination`, which has none, keep the manifest entry of `pipe` open in its place. */
void pipe_move_manifest_entry(struct pipe *pipe, struct pipe *destination);

/* Each sets the field of that name, and wakes the producer if it must react. */
void pipe_set_capacity(struct pipe *pipe, size_t capacity);
void pipe_set_join_postponed(struct pipe *pipe, bool is_postponed);
void pipe_set_blocked(struct pipe *pipe, bool is_blocked);
void pipe_set_verifying(struct pipe *pipe, bool is_verifying);
void pipe_set_idle(struct pipe *pipe, bool is_idle);
void pipe_set_group_route(struct pipe *pipe, enum group_route route);

/* For a module that does part of the consumer's work in another task. */
void pipe_wake_consumer(struct pipe *pipe);

static inline bool pipe_is_rewindable(const struct pipe *pipe)
{
	return pipe->rewind_index != nullptr;
}

static inline bool pipe_is_relayed_rewindable(const struct pipe *pipe)
{
	return pipe_is_rewindable(pipe) && pipe->rewind_index->is_relayed;
}

/* Whether the pipe has ended, also in a pass before the running one. */
static inline bool pipe_has_reached_end(const struct pipe *pipe)
{
	return pipe->state == PIPE_ENDED ||
	       (pipe_is_rewindable(pipe) && pipe->rewind_index->has_end);
}

/* For a consumer that will not rewind `pipe`, so that no more checksums are computed. */
void pipe_disable_rewind(struct pipe *pipe);

/*
 * Discards the queue of a rewindable pipe that is not aborted, and has the producer write the data
 * again. All positions move to `offset`, or to a checkpoint shortly before it. That may be
 * forwards, over data that has been hashed (pipe/source_prefixes.h).
 */
void pipe_rewind(struct pipe *pipe, uint64_t offset);

/* As chunk_queue_pop(). */
bool pipe_pop_chunk(struct pipe *pipe, struct extent limit, struct chunk *chunk);

/* As chunk_queue_pop_hole(). A consumer that does not call this gets holes as zeroes. */
[[nodiscard]] bool pipe_pop_hole(struct pipe *pipe, uint64_t max_size, struct chunk *chunk);

/* Returns the bytes that are queued, with each hole at its full size. */
uint64_t pipe_get_queued_bytes(const struct pipe *pipe);

/* Returns the memory that unconsumed data takes, with CHUNK_HOLE_COST for each queued hole. */
uint64_t pipe_get_backlog_cost(const struct pipe *pipe);

/*
 * Whether the pipe has holes, and a sink at `consumed_bytes` is far behind `sent_bytes`. Holes
 * hardly fill a queue or a window, so only this shows that the sink is the bottleneck.
 */
bool pipe_has_hole_backlog(const struct pipe *pipe, uint64_t sent_bytes, uint64_t consumed_bytes);

/* Moves `chunks`, the most recently popped, back to the queue. They start at `dequeued`. */
void pipe_requeue_chunks(struct pipe *pipe, struct chunk_queue *chunks, struct extent dequeued);

/* Advances `consumed` to `position`. Neither count ever decreases. */
void pipe_mark_consumed(struct pipe *pipe, struct extent position);

/*
 * For a consumer that has passed all dequeued data on, in place of pipe_mark_consumed(). The
 * slowest sink has yet to consume `pending_bytes` of it. That withholds no credit; but in a pipe
 * with holes `consumed` follows that sink, so that each hop upstream sees its progress within a
 * long hole.
 */
void pipe_mark_forwarded(struct pipe *pipe, uint64_t pending_bytes);

/*
 * Reports that the first `message_count` messages are durable; the count never decreases. The first
 * call, even with 0, commits the consumer to confirm every consumed message without further input.
 * A consumer that can confirm only when it finishes, such as a command, makes no call before that.
 */
void pipe_confirm_durable(struct pipe *pipe, uint64_t message_count);

/* Whether some consumed messages have not been confirmed as durable. */
bool pipe_has_volatile_messages(const struct pipe *pipe);

/* Whether `pipe` is an incomplete, suspended byte pipe, and `other` a running one of its name. */
bool pipe_is_superseded_by(const struct pipe *pipe, const struct pipe *other);

/* Whether a group can send the pipe again, with the same bytes. */
static inline bool pipe_is_repeatable(const struct pipe *pipe)
{
	return pipe->recovery == PIPE_RECOVERY_PASS || pipe->recovery == PIPE_RECOVERY_LATE_PASS;
}

/* Whether a sink may report the data that it has kept, with RESPONSE_KEPT. */
static inline bool pipe_accepts_kept_report(const struct pipe *pipe)
{
	return pipe->recovery == PIPE_RECOVERY_SEEK || pipe->recovery == PIPE_RECOVERY_LATE_PASS;
}

/*
 * Whether a sink that fails now should keep its data, because the pipe can come again. In a group
 * that is so while the sender still has it, or if the sender has --resume.
 */
static inline bool pipe_should_keep_data(const struct pipe *pipe)
{
	return pipe->recovery == PIPE_RECOVERY_SEEK ||
	       (pipe_is_repeatable(pipe) &&
		(pipe->state != PIPE_ABORTED || pipe->passes.is_resumable));
}

/* Whether a received pipe comes again if its sender is restarted, because of --resume. */
static inline bool pipe_is_resumable(const struct pipe *pipe)
{
	return pipe->recovery == PIPE_RECOVERY_SEEK || pipe->passes.is_resumable;
}

/* Whether the pipe is ended or aborted, and its queue is empty. */
bool pipe_is_drained(const struct pipe *pipe);

/*
 * Queues a copy of `response`. The subscriber whose response takes the total past 64M is reported
 * as failed, and later responses from subscribers are discarded. RESPONSE_CONFIRM and
 * RESPONSE_KEPT count only while they are queued.
 */
void pipe_send_response(struct pipe *pipe, const struct response *response);

void pipe_detach_consumer(struct pipe *pipe);

/* Responds that the route to the subscribers has failed, and detaches the consumer. */
void pipe_reject(struct pipe *pipe, const char *format, ...) PRINTF_LIKE(2, 3);

/* Responds that this route has no subscriber for the pipe, and detaches the consumer. */
void pipe_decline(struct pipe *pipe, const char *reason);
