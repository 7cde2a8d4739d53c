/*
 * What the operator's process and an agent tell each other: the setup record, which precedes the
 * link in ssh's stream, and the messages of the two control pipes. See FAN-OUT in vpipe-wire(5).
 */
#pragma once

#include "base/key.h"
#include "pipe/info.h"
#include "route/tcp_address.h"

/* They are internal pipes: as interactive traffic, each message would throttle the feed. */
constexpr char ORDER_PIPE_NAME[] = "/orders";   /* to the agent */
constexpr char REPORT_PIPE_NAME[] = "/reports"; /* from the agent */

constexpr char INPUT_PIPE_NAME[] = "input"; /* the command's; a feed's name starts with it */

constexpr size_t FANOUT_SETUP_SIZE = 78;
constexpr size_t MAX_CONTROL_MESSAGE_SIZE = 2048; /* with its length prefix */
constexpr uint64_t MAX_FANOUT_WINDOW_BYTES = 64 << 20;

/* It is outside the link so that --trace, which records frames, cannot record `secret`. */
struct fanout_setup {
	struct key secret; /* of this host and this run */
	uint64_t timeout_ns;
	uint64_t rate;         /* --rate, or 0 */
	uint64_t window_bytes; /* how far a reader of the agent's buffer may lag */
	uint64_t report_interval_ns;
	uint8_t compression_level;
	bool should_listen;
};

/* A feed is a byte pipe with the input from `offset` on. A later one replaces an earlier. */
struct feed_id {
	uint32_t generation; /* from 1 */
	uint64_t offset;
};

struct feed_name {
	char text[sizeof("input.4294967295.18446744073709551615")];
};

struct agent_addresses {
	struct tcp_address items[MAX_TCP_ADDRESSES];
	size_t count;
};

/* The offsets are in the input, and the durations are cumulative. None ever decreases. */
struct agent_progress {
	uint64_t start_offset; /* of the oldest byte that the agent still has */
	uint64_t received_bytes;
	uint64_t consumed_bytes; /* by the command */
	uint64_t blocked_ns;     /* a reader lagged by the whole window */
	uint64_t idle_ns;        /* the command had been given all that was received */
};

enum feed_failure : uint8_t {
	FEED_FAILURE_LINK,    /* the link could not be established, or was lost */
	FEED_FAILURE_EVICTED, /* the agent no longer has the offset */
};

enum control_type : uint8_t {
	/* Orders. */
	CONTROL_FEED = 1,
	CONTROL_STOP_FEED = 2,
	CONTROL_INPUT_END = 3,
	/* Reports. */
	CONTROL_READY = 4,
	CONTROL_PROGRESS = 5,
	CONTROL_FEED_FAILED = 6,
	CONTROL_RESULT = 7,
};

/* Each type uses the fields that name it. */
struct control_message {
	enum control_type type;
	struct feed_id feed;                /* FEED; only `generation` in FEED_FAILED */
	struct key masked_key;              /* FEED: of the other host's listener */
	struct agent_addresses addresses;   /* FEED, READY */
	uint64_t input_size;                /* INPUT_END */
	uint64_t input_checksum;            /* INPUT_END */
	struct agent_progress progress;     /* PROGRESS */
	enum feed_failure feed_failure;     /* FEED_FAILED */
	int exit_status;                    /* RESULT; or STATUS_NONE */
	char reason[MAX_REASON_LENGTH + 1]; /* FEED_FAILED; RESULT, where "" means success */
};

void control_encode_setup(struct writer *writer, const struct fanout_setup *setup);
[[nodiscard]] enum decode_result control_decode_setup(struct reader *reader,
						      struct fanout_setup *setup);

/* Both include the length prefix of a PIPE_FRAMED message. */
void control_encode_message(struct writer *writer, const struct control_message *message);
[[nodiscard]] enum decode_result control_decode_message(struct reader *reader,
							struct control_message *message);

struct feed_name control_format_feed_name(struct feed_id feed);
[[nodiscard]] bool control_parse_feed_name(const char *name, struct feed_id *feed);

/* Returns the key of the listener of the host that has `secret`. */
struct key control_derive_listener_key(const struct key *secret);

/* Masks or unmasks `key` for the CONTROL_FEED with `generation` to the host that has `secret`. */
struct key control_mask_key(const struct key *key, const struct key *secret, uint32_t generation);
