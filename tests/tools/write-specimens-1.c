/* write-specimens-1 >OUT: writes a pcap with every type of frame, datagram and record of 0.1.0. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "group/block.h"
#include "group/fec.h"
#include "route/announcement.h"
#include "support/specimens.h"

constexpr size_t SYMBOL_SIZE = 24;
constexpr uint8_t SYMBOL_COUNT = 2;

static void send_byte_pipe(struct tcp_peer *peer)
{
	struct pipe_info info = specimens_make_pipe_info("db", PIPE_BYTES, 2);
	FRAME_FIELDS(fields);

	tcp_peer_send_open(peer, 1, &info);
	tcp_peer_send_answer(peer->remote, 1,
			     &(struct response){ .kind = RESPONSE_JOIN,
						 .subscriber = specimen_receiver,
						 .status = STATUS_NONE });
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_START, .pipe_number = 1 },
			    nullptr);
	tcp_peer_send_data(peer, 1, 0, "sixteen bytes...", FRAME_MORE | FRAME_ACK_NOW);
	tcp_peer_send_frame(peer->remote, (struct frame_header){ .type = FRAME_ACK, .offset = 3 },
			    nullptr);
	frame_encode_want(&fields, &(struct want_frame){ .window_bytes = 64 });
	tcp_peer_send_frame(
		peer, (struct frame_header){ .type = FRAME_WANT, .pipe_number = 1, .offset = 16 },
		&fields);
	frame_encode_heartbeat_entry(&fields,
				     &(struct heartbeat_entry){ 1, WAIT_REASON_CREDIT, 16, "db" });
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_ACK, .offset = 1 }, &fields);
	tcp_peer_send_segment(peer->remote, 0, nullptr, 0);
	peer->builder->now_ns += SECOND;
	tcp_peer_send_credit(peer->remote, 1, 16, 80);
	tcp_peer_send_data(peer, 1, 16, "and more\n", 0);
	tcp_peer_send_end(peer, 1, 25);
	tcp_peer_send_answer(peer->remote, 1,
			     &(struct response){ .kind = RESPONSE_COMPLETE,
						 .subscriber = specimen_receiver,
						 .byte_count = 25 });
	tcp_peer_send_frame(peer->remote,
			    (struct frame_header){ .type = FRAME_CLOSE,
						   .pipe_number = 1 | FRAME_PIPE_PEER_INITIATED },
			    nullptr);
}

static void send_message_pipe(struct tcp_peer *peer)
{
	static const struct {
		const char *text;
		uint64_t message_count;
		enum chunk_type type;
	} parts[] = {
		{ "a\nb\n", 2, CHUNK_COMPLETE }, { "lost", 0, CHUNK_FIRST }, { "", 3, CHUNK_GAP },
		{ "c", 0, CHUNK_FIRST },         { "d", 0, CHUNK_MIDDLE },   { "\n", 1, CHUNK_LAST }
	};
	struct pipe_info info = specimens_make_pipe_info("log", PIPE_LINES, 1);
	struct extent position = {};
	FRAME_FIELDS(fields);

	info.is_best_effort = true;
	tcp_peer_send_open(peer, 2, &info);
	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		struct chunk chunk = { { .size = strlen(parts[i].text) },
				       parts[i].message_count,
				       .type = parts[i].type };

		frame_encode_data_fields(&fields, FRAME_MESSAGES, &chunk, position.messages);
		writer_write_bytes(&fields, (const uint8_t *)parts[i].text, chunk.slice.size);
		tcp_peer_send_frame(peer,
				    (struct frame_header){ .type = FRAME_DATA,
							   .flags = FRAME_MESSAGES,
							   .pipe_number = 2,
							   .offset = position.bytes },
				    &fields);
		extent_add_chunk(&position, &chunk);
	}
	frame_encode_end(&fields, &(struct end_frame){ position.messages, .status = 3 });
	tcp_peer_send_frame(peer,
			    (struct frame_header){
				    .type = FRAME_END, .pipe_number = 2, .offset = position.bytes },
			    &fields);
}

static void send_error_cases(struct tcp_peer *peer)
{
	static const uint8_t deflated_hello[] = { 0xcb, 0x48, 0xcd, 0xc9, 0xc9, 0x07, 0x00 };
	struct pipe_info info = specimens_make_pipe_info("../escape", PIPE_BYTES, 1);
	FRAME_FIELDS(fields);
	DECLARE_WRITER(damaged, FRAME_MAX_FIELDS_SIZE);

	tcp_peer_send_open(peer, 3, &info);
	writer_write_u32(&fields, sizeof("hello") - 1);
	writer_write_bytes(&fields, deflated_hello, sizeof(deflated_hello));
	tcp_peer_encode_frame(&damaged, peer,
			      (struct frame_header){ .type = FRAME_DATA, .pipe_number = 3 },
			      &fields);
	damaged.data[damaged.size - 1] ^= 1;
	tcp_peer_send_segment(peer, 0, damaged.data, damaged.size);
	tcp_peer_send_frame(peer,
			    (struct frame_header){
				    .type = FRAME_DATA, .flags = FRAME_DEFLATED, .pipe_number = 3 },
			    &fields);
	writer_write_u32(&fields, 1);
	tcp_peer_send_frame(peer->remote, (struct frame_header){ .type = FRAME_LOST, .offset = 15 },
			    &fields);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_END, .pipe_number = 3 },
			    nullptr);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = 99, .flags = FRAME_IGNORABLE },
			    nullptr);
	specimens_send_reason(
		peer, (struct frame_header){ .type = FRAME_ABORT, .pipe_number = 3, .offset = 5 },
		"the \"disk\" \033 is full");
}

static void emit_links(struct capture_builder *builder)
{
	struct hello hello = { .node = specimen_sender,
			       .role = ROLE_SENDER,
			       .allows_compression = true,
			       .window_bytes = 16,
			       .timeout_ns = 30 * SECOND,
			       .link_id.bytes = { 0xc3 },
			       .resume_timeout_ns = NEVER,
			       .generation = 1 };
	struct tcp_peer peers[2];

	capture_builder_init_connection(builder, peers, 40001);
	tcp_peer_send_handshake(&peers[0], true, &hello);
	hello.node = specimen_receiver;
	hello.role = ROLE_RELAY;
	tcp_peer_send_handshake(&peers[1], false, &hello);
	send_byte_pipe(&peers[0]);
	send_message_pipe(&peers[0]);
	send_error_cases(&peers[0]);
	specimens_send_reason(&peers[0], (struct frame_header){ .type = FRAME_BYE, .offset = 3 },
			      "");
	specimens_send_reason(&peers[1], (struct frame_header){ .type = FRAME_BYE }, "");
	capture_builder_init_connection(builder, peers, 40002);
	specimens_send_reason(&peers[1], (struct frame_header){ .type = FRAME_REFUSE },
			      "too many links");
}

/* Sends a block of two source symbols. The first is lost, and a parity symbol repairs it. */
static void send_block(struct udp_peer *sender, struct udp_peer *receiver)
{
	static const char text[] = "an image file\n";
	uint8_t block[SYMBOL_COUNT * SYMBOL_SIZE] = {}, parity[SYMBOL_SIZE];
	struct symbol symbol = { .pipe_number = 1,
				 .index = 1,
				 .source_count = SYMBOL_COUNT,
				 .data = block + SYMBOL_SIZE,
				 .size = SYMBOL_SIZE };
	struct record request = { RECORD_REQUEST,
				  .request = { 1, 0, 1, symbol_bitmap_make_prefix(1) } };

	memcpy(block + BLOCK_HEADER_SIZE, text, sizeof(text));
	block_encode_header(block, &(struct block_header){ .stored_size = sizeof(text) - 1,
							   .uncompressed_size = sizeof(text) - 1 });
	fec_encode_parity(&(struct fec_block){ block, SYMBOL_SIZE, SYMBOL_COUNT },
			  &(struct parity_symbol){ SYMBOL_COUNT, parity }, 1);
	sender->sequence++;
	udp_peer_send_piece(sender, symbol);
	udp_peer_send_feedback(
		receiver, &(struct feedback){ SPECIMEN_SENDER_TAG, 3, 3, 40, 212992 }, &request, 1);
	symbol.index = SYMBOL_COUNT;
	symbol.data = parity;
	symbol.is_poll = true;
	udp_peer_send_piece(sender, symbol);
}

static void send_response(struct udp_peer *receiver, uint32_t first_index, enum response_kind kind,
			  struct record extra_record)
{
	DECLARE_WRITER(list, MAX_RECORD_SIZE);

	codec_encode_response(&list, &(struct response){ .kind = kind,
							 .subscriber = specimen_receiver,
							 .byte_count = first_index ? 14 : 0,
							 .status = STATUS_NONE });

	struct record records[] = { { RECORD_ANSWERS,
				      .answers = { 1, first_index, first_index > 0,
						   reader_create(list.data, list.size) } },
				    extra_record };

	udp_peer_send_feedback(receiver,
			       &(struct feedback){ SPECIMEN_SENDER_TAG, 5 * first_index,
						   4 * first_index + 1, 40, 212992 },
			       records, COUNT_OF(records));
}

/* A relay sends its subscription query under a separate tag. */
static void send_subscription_query(struct udp_peer relay, struct udp_peer receiver)
{
	DECLARE_WRITER(subscription, MAX_RECORD_SIZE);

	announcement_encode(
		&subscription,
		&(struct announcement){ ANNOUNCE_HOLD,
					.subscription = { SUBSCRIPTION_NAME, "image" } });
	relay.sequence = 0;
	encryptor_init(&relay.encryptor, nullptr, SPECIMEN_SENDER_TAG + 2, 0);
	encryptor_init(&receiver.encryptor, nullptr, SPECIMEN_RECEIVER_TAG + 1, 0);
	udp_peer_send_notice(&relay, &(struct record){ .type = RECORD_CENSUS }, 1);
	udp_peer_send_feedback(
		&receiver, &(struct feedback){ SPECIMEN_SENDER_TAG + 2, 0, 1, 40, 212992 },
		&(struct record){ RECORD_HOLDING, .holding = { specimen_receiver.id,
							       reader_create(subscription.data,
									     subscription.size) } },
		1);
}

static void emit_group(struct capture_builder *builder)
{
	struct udp_peer sender, receiver;
	struct record offer = { RECORD_OFFER, .offer = { .pipe_number = 1,
							 .is_in_join_phase = true,
							 .is_joinable = true,
							 .status = STATUS_NONE,
							 .wait_reason = WAIT_REASON_RECEIVERS,
							 .info = specimens_make_pipe_info(
								 "image", PIPE_BYTES, 1) } };
	struct record admission_records[] = {
		{ RECORD_RECEIPT,
		  .receipt = { SPECIMEN_RECEIVER_TAG, 1, RECEIPT_ADMITTED, .response_count = 1 } },
		{ RECORD_PACERS, .pacers = { true, 1, { SPECIMEN_RECEIVER_TAG } } }
	};
	struct record bye_records[] = { { .type = 15 }, { .type = RECORD_BYE } };
	struct record leave_records[] = { { RECORD_PASS, .pass_pipe_number = 1 },
					  { .type = RECORD_LEAVE } };

	specimens_init_group(builder, &sender, &receiver);
	udp_peer_send_notice(&sender, &offer, 1);
	send_response(&receiver, 0, RESPONSE_JOIN,
		      (struct record){ RECORD_PROGRESS, .progress = { .pipe_number = 1,
								      .credit_bytes = 65536,
								      .has_message_credit = true,
								      .message_credit = 8 } });
	udp_peer_send_notice(&sender, admission_records, COUNT_OF(admission_records));
	send_block(&sender, &receiver);
	offer.offer = (struct offer_record){ 1,
					     OFFER_ENDED,
					     true,
					     .next_block = 1,
					     .sent.bytes = 14,
					     .status = STATUS_NONE,
					     .wait_reason = WAIT_REASON_RESULT,
					     .info = offer.offer.info };
	udp_peer_send_notice(&sender, &offer, 1);
	send_response(&receiver, 1, RESPONSE_COMPLETE, leave_records[0]);
	udp_peer_send_feedback(&receiver,
			       &(struct feedback){ SPECIMEN_SENDER_TAG, 5, 5, 90, 212992 },
			       &leave_records[1], 1);
	udp_peer_send_notice(&sender, bye_records, COUNT_OF(bye_records));
	send_subscription_query(sender, receiver);

	/* Another sender, whose key is all zeroes. */
	encryptor_init(&sender.encryptor, &(struct key){}, SPECIMEN_SENDER_TAG + 1, 7);
	udp_peer_send_notice(&sender, &bye_records[1], 1);
	encryptor_clear(&sender.encryptor);
}

static void emit_packets(struct capture_builder *builder)
{
	emit_links(builder);
	emit_group(builder);
}

int main(void)
{
	specimens_write_capture(emit_packets);
	return EXIT_SUCCESS;
}
