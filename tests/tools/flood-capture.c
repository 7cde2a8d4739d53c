/*
 * flood-capture COUNT: writes a pcap with COUNT unfinished entries for every bounded table of
 * vpipe-dump, with strings of the maximum length.
 */
#include <pcap/pcap.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "support/capture_builder.h"

constexpr int SNAP_LENGTH = 65535;
constexpr size_t SYMBOL_SIZE = 1000;

struct flood_generator {
	struct capture_builder builder;
	pcap_dumper_t *dumper;
	char text[MAX_REASON_LENGTH + 1];
	struct pipe_info info;
};

static void write_packet(struct capture_builder *builder, const uint8_t *packet, size_t size)
{
	struct pcap_pkthdr header = { .ts.tv_sec = (time_t)(builder->now_ns / SECOND),
				      .ts.tv_usec = (long)(builder->now_ns % SECOND / MICROSECOND),
				      .caplen = (uint32_t)size,
				      .len = (uint32_t)size };

	builder->now_ns += 100 * MICROSECOND;
	pcap_dump((u_char *)CONTAINER_OF(builder, struct flood_generator, builder)->dumper, &header,
		  packet);
}

/* Adds a link with two failed pipes, an incomplete frame and an out-of-order segment. */
static void add_link(struct flood_generator *generator, uint32_t index)
{
	struct hello hello = { .node.name = generator->text, .window_bytes = 1 };
	struct tcp_peer peers[2];
	DECLARE_WRITER(frame_prefix, FRAME_HEADER_SIZE);

	capture_builder_init_connection(&generator->builder, peers, (uint16_t)index);
	peers[0].address.address[1] = (uint8_t)(index >> 16);
	tcp_peer_send_handshake(&peers[0], true, &hello);
	tcp_peer_send_handshake(&peers[1], false, &hello);
	for (uint32_t pipe_id = 1; pipe_id <= 2; pipe_id++) {
		tcp_peer_send_open(&peers[0], pipe_id, &generator->info);
		tcp_peer_send_answer(
			&peers[1], pipe_id,
			&(struct response){ .kind = RESPONSE_FAILED, .reason = generator->text });
	}
	frame_encode_header(&frame_prefix, &(struct frame_header){ .type = FRAME_DATA,
								   .tag = peers[0].tag,
								   .length = FRAME_MAX_DATA_SIZE });
	tcp_peer_send_segment(&peers[0], 0, frame_prefix.data, frame_prefix.size);
	peers[0].tcp_sequence++;
	tcp_peer_send_segment(&peers[0], 0, (const uint8_t *)generator->text, MAX_REASON_LENGTH);
}

static struct udp_peer create_udp_peer(struct flood_generator *generator, uint64_t tag)
{
	struct udp_peer peer = { .builder = &generator->builder,
				 .address = capture_builder_make_address(1, 1),
				 .destination = capture_builder_make_address(0, 1) };

	encryptor_init(&peer.encryptor, nullptr, tag, 0);
	return peer;
}

/* Adds a sender with an incomplete block, and one more receiver for the sender with tag 1. */
static void add_udp_peers(struct flood_generator *generator, uint32_t index)
{
	struct udp_peer sender = create_udp_peer(generator, 2 * (uint64_t)index + 2);
	struct udp_peer receiver = create_udp_peer(generator, 2 * (uint64_t)index + 3);
	struct record progress = { RECORD_PROGRESS,
				   .progress = { .pipe_number = 1, .is_admitted = true } };

	udp_peer_send_piece(&sender, (struct symbol){ .pipe_number = 1,
						      .source_count = MAX_SOURCE_SYMBOLS / 2,
						      .data = (const uint8_t *)generator->text,
						      .size = SYMBOL_SIZE });
	udp_peer_send_feedback(&receiver, &(struct feedback){ .sender_tag = 1 }, &progress, 1);
}

int main(int argc, char **argv)
{
	struct flood_generator generator = { .builder.emit_packet = write_packet };
	uint64_t count;

	if (argc != 2 || !units_parse_count(argv[1], &count))
		return 2;
	pcap_t *pcap = pcap_open_dead(DLT_RAW, SNAP_LENGTH);

	generator.dumper = pcap_dump_fopen(pcap, stdout);
	memset(generator.text, 'x', MAX_REASON_LENGTH);
	generator.info =
		(struct pipe_info){ .name = generator.text, .origin.name = generator.text };
	for (uint32_t i = 0; i < count; i++) {
		add_link(&generator, i);
		add_udp_peers(&generator, i);
	}
	pcap_dump_close(generator.dumper);
	pcap_close(pcap);
	return 0;
}
