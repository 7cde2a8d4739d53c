/* Builds a synthetic capture of raw IPv4, in which a test chooses every frame and timestamp. */
#pragma once

#include "dump/packet.h"
#include "group/datagram_crypto.h"
#include "group/record.h"
#include "link/frame.h"

/* Declares the writer `name`, with a buffer of `size` bytes. */
#define DECLARE_WRITER(name, size)                                                                 \
	uint8_t name##_buffer[size];                                                               \
	struct writer name = writer_create(name##_buffer, size)

struct capture_builder {
	void (*emit_packet)(struct capture_builder *builder, const uint8_t *packet, size_t size);
	uint64_t now_ns;
};

/* One end of a TCP connection. */
struct tcp_peer {
	struct capture_builder *builder;
	struct tcp_peer *remote;
	struct ip_endpoint address;
	uint32_t tcp_sequence;
	uint16_t window;
	uint32_t tag;
	uint32_t frame_sequence;
};

/* A sender or a receiver in a group. */
struct udp_peer {
	struct capture_builder *builder;
	struct ip_endpoint address, destination;
	struct encryptor encryptor;
	uint32_t sequence;
};

/* Returns 10.0.0.HOST, or the group address 239.1.1.1 if `host` is 0. */
struct ip_endpoint capture_builder_make_address(uint8_t host, uint16_t port);

/* Writes an IPv4 header for a payload of `size` bytes. */
void capture_builder_write_ipv4(struct writer *out, const struct ip_packet *packet, size_t size);

/* Sets up `peers` as 10.0.0.1:`port` and 10.0.0.2:7000. Emits no packet. */
void capture_builder_init_connection(struct capture_builder *builder, struct tcp_peer peers[2],
				     uint16_t port);

/* Emits one segment, which acknowledges everything that `peer->remote` has sent. */
void tcp_peer_send_segment(struct tcp_peer *peer, uint8_t flags, const uint8_t *data, size_t size);

/* Appends a frame to `out`, and fills in its tag, length, checksums and sequence number. */
void tcp_peer_encode_frame(struct writer *out, struct tcp_peer *peer, struct frame_header header,
			   const struct writer *payload);

/* Emits a frame in one segment, and empties `payload`, which may be nullptr. */
void tcp_peer_send_frame(struct tcp_peer *peer, struct frame_header header, struct writer *payload);

/* Emits a PREFACE and a HELLO, which resume `hello->link_id` if `hello->generation` exceeds 1. */
void tcp_peer_send_handshake(struct tcp_peer *peer, bool is_initiator, const struct hello *hello);

void tcp_peer_send_open(struct tcp_peer *peer, uint32_t pipe_id, const struct pipe_info *info);
void tcp_peer_send_data(struct tcp_peer *peer, uint32_t pipe_id, uint64_t offset, const char *text,
			uint8_t flags);
void tcp_peer_send_end(struct tcp_peer *peer, uint32_t pipe_id, uint64_t size);
void tcp_peer_send_credit(struct tcp_peer *peer, uint32_t pipe_id, uint64_t consumed_bytes,
			  uint64_t byte_limit);
void tcp_peer_send_answer(struct tcp_peer *peer, uint32_t pipe_id, const struct response *response);

/* Encrypts or checksums `body`, and emits it. */
void udp_peer_send_datagram(struct udp_peer *peer, enum datagram_type type,
			    const struct writer *body);

/* These assign the sender's next sequence number. */
void udp_peer_send_piece(struct udp_peer *peer, struct symbol symbol);
void udp_peer_send_notice(struct udp_peer *peer, const struct record *records, size_t count);

void udp_peer_send_feedback(struct udp_peer *peer, const struct feedback *feedback,
			    const struct record *records, size_t count);
