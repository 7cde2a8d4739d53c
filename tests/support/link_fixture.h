/* One pipe over a link_pair: a source, and a sink that may crash and be replaced. */
#pragma once

#include "support/sim_sink.h"
#include "support/sim_source.h"

struct link_transfer {
	/* The configuration: `info`, `read_size` and `read_interval_ns` of `source`, and the
	 * sink's. */
	struct sim_source source;
	struct sim_sink_config sink_config;

	/* The results, with those in `source`. */
	struct sim_sink sink;
	uint64_t total_latency_ns; /* from a read to its write, where that preceded the next read */
	uint64_t latency_sample_count;
	uint64_t volatile_count; /* messages that crashes have lost after they were written */

	/* Private. */
	uint64_t durable_count; /* over all earlier sinks */
	bool has_written;       /* any earlier sink */
};

/* Offers a pipe of about `size` bytes through `port` of `engine`. */
void link_transfer_start(struct link_transfer *transfer, struct engine_context *engine,
			 struct port *port, struct random *random, size_t size);

/* Delivers `pipe`, which has arrived at the receiver; after a restart it arrives again. */
void link_transfer_attach_sink(struct link_transfer *transfer, struct delivery_set *deliveries,
			       struct pipe *pipe);

/* Simulates a power failure: what the sink has written and not flushed is lost. */
void link_transfer_crash_sink(struct link_transfer *transfer);

void link_transfer_clear(struct link_transfer *transfer);
