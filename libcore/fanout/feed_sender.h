/* An agent's outgoing feed: connects to another host's listener, and sends it the input. */
#pragma once

#include "fanout/agent_system.h"
#include "fanout/replay_buffer.h"
#include "session/engine_context.h"

struct feed_sender_config {
	struct engine_context *engine;
	struct agent_system *system;
	struct replay_buffer *buffer; /* must have the data from `feed.offset` on */
	struct feed_id feed;
	struct key key;
	struct agent_addresses addresses; /* in order of preference */
	uint8_t compression_level;
};

/* `owner` is woken by a failure, and the owner of the buffer by progress. */
[[nodiscard]] struct feed_sender *feed_sender_create(const struct feed_sender_config *config,
						     struct task *owner);

/* Drops the link. nullptr is ignored. */
void feed_sender_destroy(struct feed_sender *sender);

/* Returns the offset of the next byte to be sent. */
uint64_t feed_sender_get_offset(const struct feed_sender *sender);

/* Returns why the feed has failed, or nullptr. */
const char *feed_sender_get_error(const struct feed_sender *sender);
