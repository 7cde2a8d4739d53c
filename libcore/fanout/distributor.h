/*
 * The operator's side of a fan-out: retains the input, has a link to each agent, and carries out
 * the plan of fanout/chain.h. The input's size and CRC-64 go to each agent through its own link, so
 * a command sees end of file only if what other hosts have forwarded to it is right.
 */
#pragma once

#include "fanout/control.h"
#include "fanout/host.h"
#include "fanout/replay_buffer.h"
#include "link/connection.h"
#include "session/engine_context.h"

struct distributor_config {
	struct engine_context *engine;
	struct replay_archive *archive; /* taken over */
	struct key secret;              /* random */
	size_t host_count;
	size_t memory_bytes;   /* of the input that is retained in memory */
	uint64_t window_bytes; /* as in struct fanout_setup */
	uint8_t compression_level;
};

/* The distributor becomes the consumer of `input`, a byte pipe. */
[[nodiscard]] struct distributor *distributor_create(const struct distributor_config *config,
						     struct pipe *input);

/* Every host must have been destroyed. */
void distributor_destroy(struct distributor *distributor);

/* Returns the setup record for the next agent, which must get it before the link's first byte. */
struct fanout_setup distributor_create_setup(struct distributor *distributor);

/*
 * The next three are as in cli/fanout_input.h: one of them is called for each of `host_count`.
 * The first takes over `connection`, which is a CONNECTION_INITIATOR.
 */
[[nodiscard]] struct fanout_host *distributor_add_agent(struct distributor *distributor,
							const char *name,
							const struct fanout_setup *setup,
							struct connection *connection,
							struct task *owner);
[[nodiscard]] struct pipe *distributor_open_copy(struct distributor *distributor);
void distributor_skip_host(struct distributor *distributor);

/* Stops reading the input, and fails every host that has no result with `reason`. */
void distributor_abort(struct distributor *distributor, const char *reason);
