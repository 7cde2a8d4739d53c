/* What the tools that write the specimens.pcap of each tests/golden directory have in common. */
#pragma once

#include "support/capture_builder.h"

constexpr uint64_t SPECIMEN_SENDER_TAG = 0x5e4de2;
constexpr uint64_t SPECIMEN_RECEIVER_TAG = 0x11573e;

extern const struct node specimen_sender, specimen_receiver;

/* Describes a pipe from `specimen_sender`. Its UUID is derived from the first byte of `name`. */
struct pipe_info specimens_make_pipe_info(const char *name, enum pipe_kind kind,
					  uint32_t expected_count);

/* Emits an ABORT, BYE or REFUSE frame with `reason`. */
void specimens_send_reason(struct tcp_peer *peer, struct frame_header header, const char *reason);

/* Sets up the two members of an unkeyed group. Emits no packet. */
void specimens_init_group(struct capture_builder *builder, struct udp_peer *sender,
			  struct udp_peer *receiver);

/* Writes the packets that `emit_packets` emits to stdout, as a pcap file with fixed timestamps. */
void specimens_write_capture(void (*emit_packets)(struct capture_builder *builder));
