#include "support/specimens.h"

#include <pcap/pcap.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t ETHERNET_HEADER_SIZE = 14;
constexpr size_t MAX_PACKET_SIZE = 2048;

struct capture_writer {
	struct capture_builder builder;
	pcap_dumper_t *dumper;
};

const struct node specimen_sender = { { { 0xa1 } }, "near" };
const struct node specimen_receiver = { { { 0xb2 } }, "far" };

struct pipe_info specimens_make_pipe_info(const char *name, enum pipe_kind kind,
					  uint32_t expected_count)
{
	return (struct pipe_info){ .uuid.bytes = { (uint8_t)name[0] },
				   .name = name,
				   .origin = specimen_sender,
				   .size = SIZE_UNKNOWN,
				   .expected_count = expected_count,
				   .kind = kind };
}

void specimens_send_reason(struct tcp_peer *peer, struct frame_header header, const char *reason)
{
	FRAME_FIELDS(fields);

	frame_encode_reason(&fields, reason);
	tcp_peer_send_frame(peer, header, &fields);
}

void specimens_init_group(struct capture_builder *builder, struct udp_peer *sender,
			  struct udp_peer *receiver)
{
	*sender = (struct udp_peer){ builder, capture_builder_make_address(1, 40003),
				     .destination = capture_builder_make_address(0, 7001) };
	*receiver = (struct udp_peer){ builder, capture_builder_make_address(2, 40004),
				       .destination = sender->address };
	encryptor_init(&sender->encryptor, nullptr, SPECIMEN_SENDER_TAG, 0);
	encryptor_init(&receiver->encryptor, nullptr, SPECIMEN_RECEIVER_TAG, 0);
}

static void write_packet(struct capture_builder *builder, const uint8_t *packet, size_t size)
{
	uint8_t frame[MAX_PACKET_SIZE] = { [12] = 8 }; /* the EtherType of IPv4 */
	struct pcap_pkthdr header = { { (time_t)(builder->now_ns / SECOND),
					(long)(builder->now_ns % SECOND / MICROSECOND) },
				      (uint32_t)(ETHERNET_HEADER_SIZE + size),
				      (uint32_t)(ETHERNET_HEADER_SIZE + size) };

	memcpy(frame + ETHERNET_HEADER_SIZE, packet, size);
	pcap_dump((u_char *)CONTAINER_OF(builder, struct capture_writer, builder)->dumper, &header,
		  frame);
	builder->now_ns += 20 * MILLISECOND;
}

void specimens_write_capture(void (*emit_packets)(struct capture_builder *builder))
{
	pcap_t *pcap = pcap_open_dead(DLT_EN10MB, MAX_PACKET_SIZE);
	struct capture_writer writer = { { write_packet, 12 * HOUR },
					 memory_check_allocation(pcap_dump_open(pcap, "-")) };

	emit_packets(&writer.builder);
	pcap_dump_close(writer.dumper);
	pcap_close(pcap);
}
