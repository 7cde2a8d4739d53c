/* A node's membership in a group, as a transport: joining, the idle timeout, and leaving. */
#pragma once

#include "group/group.h"
#include "session/engine_context.h"
#include "session/transport.h"

/*
 * Takes over `network`, and attaches the group to the switch of `engine` or to the router of
 * `config`. `label` names the group in messages, and must outlive the session. The fields of
 * `group_config` that follow from `config` are ignored.
 */
struct transport *group_session_create(struct engine_context *engine, struct network *network,
				       const char *label, struct group_config group_config,
				       const struct transport_config *config, struct task *owner);
