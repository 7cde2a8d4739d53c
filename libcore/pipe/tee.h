/*
 * Fan-out: forwards one pipe to any number of branches, and their responses back.
 *
 * A branch is offered unstarted, and gets data only after a subscriber has joined through it, so an
 * offer is cheap. When the pipe starts, branches without a subscriber are aborted; those of a live
 * pipe remain, and start at the next message boundary after a join. A duplex pipe keeps one branch.
 *
 * For an attempt (pipe/attempt.h), the tee also forwards the start list and the confirmations; for
 * a seekable pipe, the reports of kept prefixes and the seek (pipe/prefix.h).
 *
 * The branches of a rewindable pipe that lead to a group each have a position of their own. One
 * that is idle blocks no other, and falls behind; so does one that is rewound. The input is
 * rewound for those once no branch needs the running pass. No branch gets a byte twice, unless it
 * was rewound itself.
 */
#pragma once

#include "base/log.h"
#include "base/units.h"
#include "pipe/pipe.h"

/* The join phase waits this long for a branch to report its subscribers. */
constexpr uint64_t TEE_JOIN_TIMEOUT_NS = 5 * SECOND;

struct tee;

/* Observes each subscriber's result as it is forwarded to the sender. */
struct tee_observer {
	void (*handle_result)(struct tee_observer *observer, const struct tee *tee,
			      const struct response *result);
};

struct tee_config {
	struct budget *budget;
	struct log *log;
	uint64_t stall_timeout_ns;     /* a branch that blocks others this long is evicted */
	bool should_evict_sole_branch; /* apply the timeout even if no other branch is blocked */
	struct tee_observer *observer; /* or nullptr */
};

enum branch_kind : uint8_t {
	BRANCH_SUBSCRIBER, /* one subscriber, whose first response ends the branch's join phase */
	BRANCH_RELAY,      /* any number of subscribers, followed by RESPONSE_ALL_QUERIED */
	BRANCH_GROUP,      /* the same, and it evicts its own stalled receivers */
};

/* The states follow in this order. A branch can be aborted, and so freed, in any of them. */
enum branch_state : uint8_t {
	BRANCH_OFFERED,
	BRANCH_JOINED, /* by a subscriber; the initial state if subscribers are not tracked */
	BRANCH_ACTIVE, /* it receives data: from the first message boundary in TEE_FORWARDING */
};

struct tee_branch {
	TAILQ_ENTRY(tee_branch) entry;
	struct pipe *pipe;
	struct pipe *reverse; /* of a duplex pipe, until this branch is selected */
	uint64_t route_id;    /* the owner's identifier for the next hop */
	RB_HEAD(subscriber_tree, branch_subscriber) subscribers; /* joined, with no result yet */
	size_t subscriber_count;
	size_t reporting_count; /* of those, the ones that joined with a progress report */
	bool is_suspended;      /* by tee_set_suspended() */
	enum branch_kind kind;
	enum branch_state state;
	bool is_all_queried;     /* in any state: all present subscribers have responded */
	uint64_t stall_start_ns; /* since when `pipe` has been full without progress, or NEVER */
	uint64_t stall_offset;   /* the dequeued plus the consumed bytes of `pipe` at that time */
};

/* The states follow in this order, and any but the first and the last may be skipped. */
enum tee_state {
	TEE_JOINING,
	TEE_FORWARDING, /* the input has started, and the branches are selected */
	TEE_CLOSED,     /* the input is drained or cancelled; results are outstanding */
	TEE_DONE,
};

/* The owner may read the fields. */
struct tee {
	const struct tee_config *config;
	struct task *task;
	struct pipe *input;
	struct id destination_id; /* of the branches */
	TAILQ_HEAD(, tee_branch) branches;
	enum tee_state state;
	uint64_t join_count;
	uint64_t start_ns;
	uint64_t last_keepalive_ns;  /* see send_stall_keepalive() */
	uint64_t requested_position; /* of the latest pipe_rewind() of the input */
	uint64_t merge_start_ns;     /* since when a chunk waits to be merged, or NEVER */
	bool expects_branches;       /* set by the owner to extend the join phase */
	bool is_all_queried;
	bool is_in_message;
	bool is_attempt;
	bool has_kept_reports;
	bool is_continuation;       /* an attempt that only confirming subscribers can use */
	struct pipe *reverse_input; /* the reverse half of a duplex pipe */
	struct pipe *reverse_output;
	uint64_t forward_bytes; /* in all passes */
	uint64_t reverse_bytes;
};

/* The tee becomes the consumer of `input`. The owner calls tee_run_task() whenever `task` runs. */
void tee_init(struct tee *tee, const struct tee_config *config, struct task *task,
	      struct pipe *input, const struct id *destination_id);

/* Forwards data and responses. Once `state` is TEE_DONE, the owner calls tee_clear(). */
void tee_run_task(struct tee *tee);

/* Detaches from all pipes. Unfinished ones fail with `reason`. */
void tee_clear(struct tee *tee, const char *reason);

/*
 * Aborts the branches of an attempt that is forwarding, with `reason`. The tee stays in TEE_CLOSED
 * until their last confirmations have passed. It has no effect on any other pipe.
 */
void tee_drain_attempt(struct tee *tee, const char *reason);

/*
 * Records whether the link of the branch with `route_id` is down. An attempt does not wait for it:
 * the origin can then reach the subscribers' replacements, and serve the others meanwhile.
 */
void tee_set_suspended(struct tee *tee, uint64_t route_id, bool is_suspended);

/* Starts no further pass, so that the tee is in TEE_CLOSED if only results are outstanding. */
void tee_stop_passes(struct tee *tee);

/* Whether a new branch could still receive data. */
bool tee_is_open(const struct tee *tee);

/* Returns the pipe of a new branch, which the caller must offer to a consumer. */
struct pipe *tee_add_branch(struct tee *tee, uint64_t route_id, enum branch_kind kind);
