/* A host that runs the agent, as the operator's process sees it. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

/*
 *   RUNNING -> FINISHED -> CLOSED
 *
 * A finished host may still forward the input to others, so its ssh connection must stay open.
 */
enum fanout_host_state : uint8_t {
	FANOUT_HOST_RUNNING,
	FANOUT_HOST_FINISHED, /* the result is final, and all output has been popped */
	FANOUT_HOST_CLOSED,   /* the same, and the link has closed: the agent exits by itself */
};

struct fanout_host_status {
	enum fanout_host_state state;
	uint64_t consumed_bytes;   /* of the input, by the command */
	const struct error *error; /* nullptr if the command read all input and exited 0 */
	int exit_status;           /* of the command, or STATUS_NONE */
	bool is_disconnected;      /* `error` is the loss of the link, which ssh may explain */
};

enum fanout_output : uint8_t { FANOUT_STDOUT, FANOUT_STDERR, FANOUT_OUTPUT_COUNT };

struct fanout_host;

struct fanout_host_status fanout_host_get_status(const struct fanout_host *host);

/* Returns the command's next output, or an empty slice. Not calling it blocks the command. */
[[nodiscard]] struct slice fanout_host_pop_output(struct fanout_host *host,
						  enum fanout_output output);

/* Frees `host`, in any state. Before FANOUT_HOST_CLOSED, the agent kills its command. */
void fanout_host_destroy(struct fanout_host *host);
