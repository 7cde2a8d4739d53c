/* One real link, and a scripted peer that sends it arbitrary frames with valid checksums. */
#pragma once

#include "support/capture_builder.h"
#include "support/sim_connector.h"

constexpr size_t MAX_MOCK_PEER_PIPES = 16;

struct mock_peer {
	/* The configuration, which may be changed between calls. */
	struct hello hello;
	struct principal *principal; /* or nullptr; mock_peer_clear() releases it */
	bool is_one_way;
	bool is_subflow;     /* as in the PREFACE */
	bool is_read_paused; /* the peer does not read the link's output */

	struct engine_context engine; /* of the link's node */
	struct link *link; /* nullptr before the first handshake, and once it has closed */
	struct connection *connection; /* the latest; the peer is its I/O side */
	struct tcp_peer end;           /* its tag, and the sequence number of the next frame */
	struct pipe *pipes[MAX_MOCK_PEER_PIPES]; /* received; the test is their consumer */
	size_t pipe_count;

	/* Private. */
	struct scheduler scheduler;
	struct task task;
	struct sim_connector connector;
	struct link_manager *manager;
	struct port port;
	struct log log;
};

/* `role` is that of the real link. */
void mock_peer_init(struct mock_peer *peer, enum link_role role);

/* Disconnects. Returns whether the link has then closed, and released its memory and timers. */
bool mock_peer_clear(struct mock_peer *peer);

/*
 * Connects and sends `hello`, which starts the link, resumes it or, with another `hello.link_id`,
 * replaces its peer.
 */
void mock_peer_dial_link(struct mock_peer *peer);

/* Fills in the tag, sequence number, length and checksums. `payload` may be nullptr. */
void mock_peer_send_frame(struct mock_peer *peer, struct frame_header header,
			  const struct writer *payload);
void mock_peer_send_bytes(struct mock_peer *peer, const uint8_t *data, size_t size);
void mock_peer_send_open(struct mock_peer *peer, uint32_t pipe_id, const struct pipe_info *info,
			 uint8_t flags);

/* `position` is where the chunk begins. Its bytes are borrowed. */
void mock_peer_send_data(struct mock_peer *peer, uint32_t pipe_id, struct extent position,
			 const struct chunk *chunk);

/* Gives the link a pipe to send. The caller is its producer; a reverse pipe goes to `pipes`. */
struct pipe *mock_peer_offer_pipe(struct mock_peer *peer, const struct pipe_info *info);

/* Runs the tasks that are due within `duration_ns`. */
void mock_peer_advance_time(struct mock_peer *peer, uint64_t duration_ns);
