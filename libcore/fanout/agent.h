/*
 * A host's side of a fan-out. It appends what its current feed brings to a buffer in memory, from
 * which it serves the command and at most one outgoing feed. It obeys the operator, and decides
 * nothing itself. A command that fails does not stop the forwarding.
 */
#pragma once

#include "fanout/agent_system.h"
#include "session/engine_context.h"

/*
 * Takes over `connection`, the CONNECTION_RESPONDER to the operator. Applies the timeout and the
 * rate of `setup` to `engine`. `owner` is woken when the agent is done.
 */
[[nodiscard]] struct agent *agent_create(struct engine_context *engine, struct agent_system *system,
					 const struct fanout_setup *setup,
					 struct connection *connection, struct task *owner);

/* Whether the link to the operator has closed, and the command has ended or been killed. */
bool agent_is_done(const struct agent *agent);

/* Kills the command, and starts to exit. A `reason` other than nullptr fails the host. */
void agent_stop(struct agent *agent, const char *reason);

void agent_destroy(struct agent *agent);

/* Returns the most bytes of the input that an agent with `window_bytes` keeps for others. */
uint64_t agent_get_buffer_capacity(uint64_t window_bytes);
