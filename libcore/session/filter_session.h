/*
 * The life cycle of a sender or a receiver: decides what a signal does, when the work is complete
 * and when the program exits. The exit status is then that of the transfer table.
 *
 *   running --(work complete, signal or idle timeout)--> the transport shuts down
 *           --(transport closed)--> pipes that have no route fail
 *           --(transport done, and no endpoint is open)--> exit
 */
#pragma once

#include "session/durable_receiver.h"
#include "session/transport.h"

struct filter_session;

/* The sources and sinks of the program. They wake the owner when a result may have changed. */
struct filter_endpoint_ops {
	/* For a sender: whether no more pipes will be opened, and each pipe has its result. */
	bool (*are_sources_done)(struct filter_session *session);
	/* Stops listening, and fails the pipes that are not open with `reason`. */
	void (*stop_sources)(struct filter_session *session, const char *reason);
	/* For a receiver: interrupts every delivery. */
	void (*interrupt_sinks)(struct filter_session *session);
	/* Resets every forwarded connection, in either direction. */
	void (*abort_connections)(struct filter_session *session, const char *reason);
	/* Whether any source or delivery exists. */
	bool (*has_open_endpoints)(struct filter_session *session);
};

struct filter_session {
	/* For the owner to set, after filter_session_init(). */
	const struct filter_endpoint_ops *ops;
	struct transport *transport;
	bool is_in_group; /* a group has its own idle timeout */
	/* With either of these, only a signal or the transport's close ends the program. */
	bool has_reverse_sources;                       /* listen: of a receiver */
	struct subscription_set *reverse_subscriptions; /* connect: of a sender; or nullptr */

	struct manifest_table manifests;

	/* Private. */
	struct engine_context *engine;
	struct subscription_set *subscriptions; /* nullptr in a sender */
	struct durable_receiver durable_receiver;
	uint64_t idle_deadline_ns;
	bool is_interrupted;
};

/*
 * Must precede the first pipe. `subscriptions` is nullptr in a sender. `owner` is the task that
 * calls filter_session_update().
 */
void filter_session_init(struct filter_session *session, struct engine_context *engine,
			 struct subscription_set *subscriptions, struct task *owner);

/* The transport and the endpoints must have been destroyed. */
void filter_session_clear(struct filter_session *session);

/* Handles SIGINT or SIGTERM; only the first call has an effect. */
void filter_session_interrupt(struct filter_session *session);

/* Advances the life cycle. Returns true when the program can exit. */
[[nodiscard]] bool filter_session_update(struct filter_session *session);

/* Call once, before the exit status is read: reports what a receiver has not received. */
void filter_session_finish(struct filter_session *session);
