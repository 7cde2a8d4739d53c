/*
 * The consumer of a received pipe: writes the data to a sink, returns flow-control credit, and
 * sends the result. It uses the operating system only through the sink and the spool, so it also
 * runs in the simulations.
 */
#pragma once

#include "endpoint/sink.h"
#include "session/retry_tracker.h"
#include "session/subscription_set.h"

/* The deliveries of one node. The owner sets all fields but `active`, which it zeroes. */
struct delivery_set {
	struct engine_context *engine;
	struct spool *spool;
	struct retry_tracker *retries; /* or nullptr */
	LIST_HEAD(, delivery) active;
};

struct delivery_observer {
	/* Called once if the pipe has started. `error` is nullptr on success. */
	void (*record_result)(struct delivery_observer *observer, const struct pipe *pipe,
			      const struct error *error);
};

enum delivery_role : uint8_t {
	DELIVERY_SUBSCRIBER,
	DELIVERY_LISTER,  /* --list: declines the pipe in place of confirming it */
	DELIVERY_REVERSE, /* of a duplex pipe, which is accounted for with its forward half */
};

struct delivery_config {
	struct sink *sink;   /* a reference; it may be nullptr if `error` is set */
	struct error *error; /* fails the pipe at once; or nullptr */
	const char *label;   /* the line prefix for --tag, or nullptr */
	/* These may be nullptr, and must outlive the delivery. */
	struct delivery_observer *observer;
	struct receive_counter *counters[MAX_RECEIVE_COUNTERS];
	enum delivery_role role;
	bool is_atomic; /* --whole */
};

/*
 * Attaches a delivery as the consumer of `pipe`, and takes ownership of `config->sink` and
 * `config->error`. The delivery frees itself after it has sent the result and released the sink.
 */
struct delivery *delivery_start(struct delivery_set *set, struct pipe *pipe,
				const struct delivery_config *config);

/*
 * Sends the result and frees the delivery now. If it owns the sink's lock, the sink must be in
 * SINK_DONE. An incomplete pipe fails, unless it is live.
 */
void delivery_finish(struct delivery *delivery);

/* Makes each delivery write its complete messages and finish; incomplete byte pipes fail. */
void delivery_set_interrupt(struct delivery_set *set);

/* The same, only for the deliveries of forwarded connections. */
void delivery_set_interrupt_connections(struct delivery_set *set);
