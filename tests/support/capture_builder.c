#include "support/capture_builder.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/checksum.h"

constexpr size_t MAX_PACKET_SIZE = 1 << 16;
constexpr size_t IPV4_HEADER_SIZE = 20;
constexpr size_t TCP_HEADER_SIZE = 20;
constexpr size_t UDP_HEADER_SIZE = 8;

struct ip_endpoint capture_builder_make_address(uint8_t host, uint16_t port)
{
	if (host == 0)
		return (struct ip_endpoint){ { 239, 1, 1, 1 }, 4, port };
	return (struct ip_endpoint){ { 10, 0, 0, host }, 4, port };
}

void capture_builder_write_ipv4(struct writer *out, const struct ip_packet *packet, size_t size)
{
	writer_write_u16(out, 0x4500);
	writer_write_u16(out, (uint16_t)(IPV4_HEADER_SIZE + size));
	writer_write_u16(out, (uint16_t)packet->id);
	writer_write_u16(out, (uint16_t)((packet->has_more_fragments ? IP_MF : 0) |
					 packet->fragment_offset / 8));
	writer_write_u8(out, IPDEFTTL);
	writer_write_u8(out, packet->protocol);
	writer_write_u16(out, 0);
	writer_write_bytes(out, packet->source.address, 4);
	writer_write_bytes(out, packet->destination.address, 4);
}

static void write_ip_and_ports(struct writer *out, struct ip_packet packet, size_t size)
{
	capture_builder_write_ipv4(out, &packet, size);
	writer_write_u16(out, packet.source.port);
	writer_write_u16(out, packet.destination.port);
}

void capture_builder_init_connection(struct capture_builder *builder, struct tcp_peer peers[2],
				     uint16_t port)
{
	for (uint8_t i = 0; i < 2; i++)
		peers[i] = (struct tcp_peer){ .builder = builder,
					      .remote = &peers[!i],
					      .address = capture_builder_make_address(
						      i + 1, i ? 7000 : port),
					      .tcp_sequence = UINT32_MAX - 100,
					      .window = UINT16_MAX,
					      .tag = 2U * port + i };
}

void tcp_peer_send_segment(struct tcp_peer *peer, uint8_t flags, const uint8_t *data, size_t size)
{
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	write_ip_and_ports(
		&out,
		(struct ip_packet){ peer->address, peer->remote->address, .protocol = IPPROTO_TCP },
		TCP_HEADER_SIZE + size);
	writer_write_u32(&out, peer->tcp_sequence);
	writer_write_u32(&out, peer->remote->tcp_sequence);
	writer_write_u8(&out, TCP_HEADER_SIZE / 4 << 4);
	writer_write_u8(&out, flags | TH_ACK);
	writer_write_u16(&out, peer->window);
	writer_write_u32(&out, 0);
	writer_write_bytes(&out, data, size);
	peer->tcp_sequence += (uint32_t)size;
	peer->builder->emit_packet(peer->builder, out.data, out.size);
}

void tcp_peer_encode_frame(struct writer *out, struct tcp_peer *peer, struct frame_header header,
			   const struct writer *payload)
{
	header.tag = peer->tag;
	header.sequence = peer->frame_sequence;
	header.length = (uint32_t)payload->size;
	header.payload_checksum = checksum_update(0, payload->data, payload->size);
	peer->frame_sequence += frame_is_sequenced(header.type);
	frame_encode_header(out, &header);
	writer_write_bytes(out, payload->data, payload->size);
}

void tcp_peer_send_frame(struct tcp_peer *peer, struct frame_header header, struct writer *payload)
{
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	tcp_peer_encode_frame(&out, peer, header, payload ? payload : &(struct writer){});
	tcp_peer_send_segment(peer, TH_PUSH, out.data, out.size);
	if (payload)
		payload->size = 0;
}

void tcp_peer_send_handshake(struct tcp_peer *peer, bool is_initiator, const struct hello *hello)
{
	struct preface preface = { .version = FRAME_VERSION,
				   .is_two_way = true,
				   .is_initiator = is_initiator };
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	if (is_initiator && hello->generation > 1)
		preface.resume_link_id = hello->link_id;
	frame_encode_preface(&fields, &preface);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_PREFACE }, &fields);
	frame_encode_hello(&fields, hello);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_HELLO }, &fields);
}

void tcp_peer_send_open(struct tcp_peer *peer, uint32_t pipe_id, const struct pipe_info *info)
{
	uint8_t flags = info->expected_count > 1 ? 0 : FRAME_STARTED;
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	codec_encode_info(&fields, info);
	tcp_peer_send_frame(
		peer,
		(struct frame_header){ .type = FRAME_OPEN, .flags = flags, .pipe_number = pipe_id },
		&fields);
}

void tcp_peer_send_data(struct tcp_peer *peer, uint32_t pipe_id, uint64_t offset, const char *text,
			uint8_t flags)
{
	tcp_peer_send_frame(peer,
			    (struct frame_header){ .type = FRAME_DATA,
						   .flags = flags,
						   .pipe_number = pipe_id,
						   .offset = offset },
			    &(struct writer){ .data = (uint8_t *)text, .size = strlen(text) });
}

void tcp_peer_send_end(struct tcp_peer *peer, uint32_t pipe_id, uint64_t size)
{
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	frame_encode_end(&fields, &(struct end_frame){ .status = STATUS_NONE });
	tcp_peer_send_frame(
		peer,
		(struct frame_header){ .type = FRAME_END, .pipe_number = pipe_id, .offset = size },
		&fields);
}

void tcp_peer_send_credit(struct tcp_peer *peer, uint32_t pipe_id, uint64_t consumed_bytes,
			  uint64_t byte_limit)
{
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	frame_encode_credit(&fields, &(struct credit){ .byte_limit = byte_limit });
	tcp_peer_send_frame(
		peer,
		(struct frame_header){ .type = FRAME_CREDIT,
				       .pipe_number = pipe_id ^ FRAME_PIPE_PEER_INITIATED,
				       .offset = consumed_bytes },
		&fields);
}

void tcp_peer_send_answer(struct tcp_peer *peer, uint32_t pipe_id, const struct response *response)
{
	DECLARE_WRITER(fields, FRAME_MAX_FIELDS_SIZE);

	codec_encode_response(&fields, response);
	tcp_peer_send_frame(
		peer,
		(struct frame_header){ .type = FRAME_ANSWER,
				       .pipe_number = pipe_id ^ FRAME_PIPE_PEER_INITIATED },
		&fields);
}

void udp_peer_send_datagram(struct udp_peer *peer, enum datagram_type type,
			    const struct writer *body)
{
	DECLARE_WRITER(datagram, MAX_DATAGRAM_SIZE);
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	encryptor_begin_datagram(&peer->encryptor, &datagram, type);
	writer_write_bytes(&datagram, body->data, body->size);
	encryptor_end_datagram(&peer->encryptor, &datagram);
	write_ip_and_ports(
		&out,
		(struct ip_packet){ peer->address, peer->destination, .protocol = IPPROTO_UDP },
		UDP_HEADER_SIZE + datagram.size);
	writer_write_u16(&out, (uint16_t)(UDP_HEADER_SIZE + datagram.size));
	writer_write_u16(&out, 0);
	writer_write_bytes(&out, datagram.data, datagram.size);
	peer->builder->emit_packet(peer->builder, out.data, out.size);
}

void udp_peer_send_piece(struct udp_peer *peer, struct symbol symbol)
{
	DECLARE_WRITER(body, MAX_DATAGRAM_SIZE);

	symbol.sequence = peer->sequence++;
	datagram_encode_symbol(&body, &symbol);
	udp_peer_send_datagram(peer, DATAGRAM_PIECE, &body);
}

static void send_records(struct udp_peer *peer, enum datagram_type type, struct writer *body,
			 const struct record *records, size_t count)
{
	for (size_t i = 0; i < count; i++)
		record_encode(body, &records[i]);
	udp_peer_send_datagram(peer, type, body);
}

void udp_peer_send_notice(struct udp_peer *peer, const struct record *records, size_t count)
{
	DECLARE_WRITER(body, MAX_DATAGRAM_SIZE);

	datagram_encode_notice(&body, &(struct notice){ .sequence = peer->sequence++,
							.group_size = 1,
							.round_trip_us = 250,
							.keepalive_ms = 5000 });
	send_records(peer, DATAGRAM_NOTICE, &body, records, count);
}

void udp_peer_send_feedback(struct udp_peer *peer, const struct feedback *feedback,
			    const struct record *records, size_t count)
{
	DECLARE_WRITER(body, MAX_DATAGRAM_SIZE);

	datagram_encode_feedback(&body, feedback);
	send_records(peer, DATAGRAM_FEEDBACK, &body, records, count);
}
