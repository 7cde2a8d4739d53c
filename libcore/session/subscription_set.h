/*
 * The subscriptions of a receiver, as a port of the switch: decides which pipes to accept and when
 * all of them have ended, and reports the pipes that never arrived.
 */
#pragma once

#include "pipe/manifest_table.h"
#include "session/engine_context.h"

/* Counts a class of received pipes. Their deliveries update it, so it must outlive them. */
struct receive_counter {
	uint64_t started_count;
	uint64_t ended_count;
};

/* A pipe is counted for its pattern and for its sender. */
constexpr size_t MAX_RECEIVE_COUNTERS = 2;

struct subscription_config {
	const char *const *patterns; /* the array is copied; the strings must outlive the set */
	size_t pattern_count;
	bool has_fallback;          /* there is a sink for the pipes that match no pattern */
	bool should_skip_unmatched; /* --only: a pipe without a sink is declined, and is no error */
	bool is_group_subscriber;   /* a pipe without a sink is not even joined */
	bool is_replies_only;       /* a sender accepts only the pipes that are addressed to it */
	bool is_connections_only;   /* a sender's connect: declines all but matching connections */
	bool has_no_default_sink;   /* even without patterns, unmatched names are not accepted */
	bool is_persistent;         /* --keep: missing pipes are logged, and are no error */
};

struct subscription_set {
	struct port port; /* the owner sets `accept`, and attaches the port */
	struct manifest_subscriber manifest_subscriber;
	struct subscription_config config;
	bool is_closed; /* set by the owner: further pipes are declined */

	/* Private. */
	struct engine_context *engine;
	struct subscription *subscriptions;
	size_t literal_count;
	struct id first_sender_id;
	struct receive_counter first_sender_counter;
	bool has_missing_pipes;     /* by the manifest of a sender that has ended */
	char *unlisted_origin_name; /* of a pipe that version 0.1.0 sent or relayed, or nullptr */
	char *hint;                 /* about the first pipe that had no sink, or nullptr */
	struct task hint_task;
};

void subscription_set_init(struct subscription_set *set, struct engine_context *engine,
			   const struct subscription_config *config);

/* Detaches the port. Every delivery must have ended. */
void subscription_set_clear(struct subscription_set *set);

/*
 * Returns the index of the first pattern that matches `info`, or `pattern_count`. Without a
 * fallback, a pipe that is addressed to this node by id and matches nothing gets index 0.
 */
size_t subscription_set_find_pattern(const struct subscription_set *set,
				     const struct pipe_info *info);

/* Whether a pattern, the fallback, or stdout or stderr by default, takes the pipe of `info`. */
bool subscription_set_has_sink(const struct subscription_set *set, const struct pipe_info *info);

/*
 * For `port.accept`. Returns false if it has declined `pipe`. Otherwise stores in `counters`, which
 * must be all nullptr, the counters that the delivery of `pipe` must update.
 */
[[nodiscard]] bool
subscription_set_admit_pipe(struct subscription_set *set, struct pipe *pipe,
			    struct receive_counter *counters[static MAX_RECEIVE_COUNTERS]);

/*
 * Whether there is nothing more to wait for: the pipes of all literal names have ended or, if there
 * is no such name, those of the first sender; or a pipe is known to be missing.
 */
bool subscription_set_is_finished(const struct subscription_set *set);

/* Records that the sink of the pattern at `index` is connect:. */
void subscription_set_mark_connect_rule(struct subscription_set *set, size_t index);

/*
 * Reports an error for each literal name of which no pipe has started. If `is_tunnel`, the names of
 * connect: sinks are exempt, since a forwarded port may get no connection.
 */
void subscription_set_report_missing_names(const struct subscription_set *set, bool is_tunnel);

/* Reports an error if a peer of version 0.1.0 has left it unknown whether a pipe is missing. */
void subscription_set_report_unlisted_pipes(const struct subscription_set *set);
