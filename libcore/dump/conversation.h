/*
 * The two byte streams of one connection. Scans them for frames, prints each frame, and passes it
 * to the link tracker.
 */
#pragma once

#include "dump/link_tracker.h"
#include "dump/packet.h"
#include "link/scanner.h"

/*
 * When no output needs the payload, a DATA frame larger than this is checksummed in place as its
 * segments arrive. Only this many final bytes are copied to the scanner, because the next header
 * lies there if the stream has lost bytes.
 */
constexpr uint32_t STREAMING_CRC_TAIL_SIZE = 16 << 10;

/*
 * FRAMES      -> EXPECTS_TLS  on the PREFACE of a keyed two-way link
 * FRAMES      -> ENDED        on a BYE; the PREFACE of the next link starts over
 * EXPECTS_TLS -> FRAMES       on a frame, as in a trace
 * EXPECTS_TLS -> TLS          on unframed bytes; final
 */
enum tcp_stream_state {
	TCP_STREAM_FRAMES,
	TCP_STREAM_EXPECTS_TLS,
	TCP_STREAM_TLS,
	TCP_STREAM_ENDED
};

struct tcp_stream {
	struct conversation *conversation;
	struct analysis *analysis;
	enum tcp_stream_state state;
	struct ip_endpoint_text source_address; /* empty in a saved stream */
	struct tracked_side *side;              /* nullptr until either stream has had a frame */
	struct scanner scanner;
	struct stream_decryptor decryptor;
	uint64_t byte_count;
	uint64_t unframed_bytes;  /* since the last frame */
	uint64_t missing_bytes;   /* since the last frame */
	unsigned tag_resets_left; /* 0 once the scanner's tag is trusted, as after a PREFACE */
	bool is_out_of_sync;      /* unframed bytes are the rest of a truncated or corrupt frame */
	bool has_frames;
	bool has_corruption;

	/* The frame that is being checksummed in place. */
	struct frame_header crc_header;
	uint32_t crc_remaining_bytes; /* of its payload; 0 if there is no such frame */
	uint32_t crc;
};

struct conversation {
	struct link_tracker *link_tracker;
	struct tcp_stream streams[2];
	uint32_t generation; /* the link's `connection_count` when this connection joined it */
	bool is_subflow;
};

/* `endpoints` are the source addresses of the two streams; nullptr for a saved stream. */
void conversation_init(struct conversation *conversation, struct link_tracker *link_tracker,
		       const struct ip_endpoint *endpoints);

/* Dissects the next `bytes` of the stream. Missing bytes truncate the current frame. */
void tcp_stream_add_bytes(struct tcp_stream *stream, struct captured_bytes bytes);
bool tcp_stream_is_inside_frame(const struct tcp_stream *stream);

/* Returns nullptr if there is no link yet, or if this is not its current primary connection. */
struct tracked_link *conversation_get_link(const struct conversation *conversation);

/* Returns the memory that incomplete frames occupy. */
size_t conversation_get_buffer_size(const struct conversation *conversation);

/* Flushes both streams, and marks the link disconnected. Late packets may still be added. */
void conversation_handle_close(struct conversation *conversation);

/* Flushes both streams, and releases the reference to the link. */
void conversation_clear(struct conversation *conversation);
