/*
 * write-specimens-2 >OUT: writes a pcap with every type of frame, record, response, attribute and
 * control message that write-specimens-1 lacks, and with the fields that 0.2.0 adds to the others.
 */
#include <stdlib.h>

#include "base/memory.h"
#include "base/units.h"
#include "fanout/control.h"
#include "group/block.h"
#include "link/frame_batch.h"
#include "link/frame_cipher.h"
#include "pipe/attempt.h"
#include "pipe/manifest.h"
#include "support/specimens.h"

constexpr uint64_t HOLE_SIZE = 8192;
constexpr uint64_t MANIFEST_ID = 0x3a;

/* The pipes of the first link. */
enum : uint32_t { MANIFEST_PIPE = 1, FILE_PIPE, TREE_PIPE, REWOUND_PIPE, ATTEMPT_PIPE, REPLY_PIPE };

static const struct prefix kept_prefix = { PREFIX_MIN_SEGMENT_SIZE, { { 0xd4 } } };
static const struct file_metadata metadata = { 0640, { 1'000'000'000, 123'456'789 }, HOLE_SIZE };

static struct hello make_hello(struct node node, enum link_role role)
{
	return (struct hello){ .node = node,
			       .role = role,
			       .supports_manifests = true,
			       .supports_holes = true,
			       .supports_batches = true,
			       .window_bytes = 16 * KIB,
			       .timeout_ns = 30 * SECOND };
}

static struct frame_header make_header(enum frame_type type, uint8_t flags, uint32_t pipe_number,
				       uint64_t offset)
{
	return (struct frame_header){ type, flags, .pipe_number = pipe_number, .offset = offset };
}

static void send_handshake(struct tcp_peer *peer, const struct preface *preface,
			   const struct hello *hello)
{
	FRAME_FIELDS(fields);

	frame_encode_preface(&fields, preface);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_PREFACE }, &fields);
	frame_encode_hello(&fields, hello);
	tcp_peer_send_frame(peer, (struct frame_header){ .type = FRAME_HELLO }, &fields);
}

static void send_open(struct tcp_peer *peer, uint32_t pipe_number, uint8_t flags,
		      const struct pipe_info *info)
{
	FRAME_FIELDS(fields);

	codec_encode_info(&fields, info);
	tcp_peer_send_frame(peer, make_header(FRAME_OPEN, flags, pipe_number, 0), &fields);
}

static void send_end(struct tcp_peer *peer, struct frame_header header, struct end_frame end)
{
	FRAME_FIELDS(fields);

	end.status = STATUS_NONE;
	frame_encode_end(&fields, &end);
	tcp_peer_send_frame(peer, header, &fields);
}

/* Sends `response` from the receiver, to the `peer` that has opened the pipe. */
static void send_response(struct tcp_peer *peer, uint32_t pipe_number, struct response response)
{
	if (response.kind != RESPONSE_ALL_QUERIED && response.kind != RESPONSE_SENT)
		response.subscriber = specimen_receiver;
	if (response.status == 0)
		response.status = STATUS_NONE;
	tcp_peer_send_answer(peer->remote, pipe_number, &response);
}

/* Sends `message_count` complete messages as the first data of the pipe. */
static void send_messages(struct tcp_peer *peer, uint32_t pipe_number, const struct writer *data,
			  uint64_t message_count)
{
	struct chunk chunk = { { .size = data->size }, message_count, .type = CHUNK_COMPLETE };
	FRAME_FIELDS(fields);

	frame_encode_data_fields(&fields, FRAME_MESSAGES, &chunk, 0);
	writer_write_bytes(&fields, data->data, data->size);
	tcp_peer_send_frame(peer, make_header(FRAME_DATA, FRAME_MESSAGES, pipe_number, 0), &fields);
}

/* Releases the payload of `frame`. */
static void send_owned_frame(struct tcp_peer *peer, struct frame frame)
{
	tcp_peer_send_frame(
		peer, frame.header,
		&(struct writer){ .data = frame.payload.data, .size = frame.payload.size });
	slice_release(&frame.payload);
}

static void send_manifest(struct tcp_peer *peer)
{
	static const struct manifest_record records[] = {
		{ MANIFEST_RECORD_NAME, 0, "file" },
		{ MANIFEST_RECORD_ADDRESSEE, 1, "b2000000-0000-0000-0000-000000000000" },
		{ MANIFEST_RECORD_CLOSED, 1, "" },
		{ MANIFEST_RECORD_ERROR, 0, "connection reset" },
	};
	struct pipe_info info = specimens_make_pipe_info(MANIFEST_PIPE_NAME, PIPE_BYTES, 0);
	FRAME_FIELDS(data);

	info.uuid = (struct id){};
	memset(info.destination_id.bytes, UINT8_MAX, ID_SIZE);
	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_manifest_reference(&info.attributes,
					      &(struct manifest_reference){ MANIFEST_ID, 0, 2 });
	send_open(peer, MANIFEST_PIPE, FRAME_STARTED, &info);
	for (size_t i = 0; i < COUNT_OF(records); i++)
		manifest_encode_record(&data, &records[i]);
	uint64_t size = data.size;

	tcp_peer_send_frame(peer, make_header(FRAME_DATA, 0, MANIFEST_PIPE, 0), &data);
	tcp_peer_send_end(peer, MANIFEST_PIPE, size);
}

static void send_continued_file(struct tcp_peer *peer)
{
	struct pipe_info info = specimens_make_pipe_info("file", PIPE_BYTES, 1);
	FRAME_FIELDS(fields);

	info.size = kept_prefix.size + 5;
	info.has_more_pipes = true;
	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_file_metadata(&info.attributes, &metadata);
	attribute_list_add_manifest_reference(&info.attributes,
					      &(struct manifest_reference){ MANIFEST_ID, 0, 2 });
	attribute_list_add_seekable(&info.attributes, true);
	send_open(peer, FILE_PIPE, FRAME_STARTED, &info);
	send_response(peer, FILE_PIPE,
		      (struct response){ RESPONSE_KEPT, .kept.kept_size = KEPT_SIZE_UNKNOWN });
	send_response(peer, FILE_PIPE,
		      (struct response){ RESPONSE_KEPT,
					 .kept = { kept_prefix.size, .prefix = kept_prefix } });
	frame_encode_seek(&fields, &(struct seek){ .prefix = kept_prefix });
	tcp_peer_send_frame(peer, make_header(FRAME_SEEK, 0, FILE_PIPE, 0), &fields);
	tcp_peer_send_data(peer, FILE_PIPE, 0, "rest\n", FRAME_PACED);
	send_end(peer, make_header(FRAME_END, FRAME_SKIPPED, FILE_PIPE, 5), (struct end_frame){});
	send_response(peer, FILE_PIPE, (struct response){ RESPONSE_COMPLETE, .byte_count = 5 });
}

static void send_continued_directory(struct tcp_peer *peer)
{
	struct pipe_info info = specimens_make_pipe_info("tree", PIPE_BYTES, 1);
	struct kept_report report = { 1, { .size = 1 }, (const uint8_t *)"unit key", 1 };
	FRAME_FIELDS(fields);

	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_directory(&info.attributes, &(struct file_owner){ 1000, 100 });
	attribute_list_add_seekable(&info.attributes, false);
	send_open(peer, TREE_PIPE, FRAME_STARTED, &info);
	send_response(peer, TREE_PIPE, (struct response){ RESPONSE_KEPT, .kept = report });
	frame_encode_seek(&fields, &(struct seek){ .is_delta = true });
	tcp_peer_send_frame(peer, make_header(FRAME_SEEK, 0, TREE_PIPE, 0), &fields);
	send_response(peer, TREE_PIPE,
		      (struct response){ RESPONSE_FAILED, .status = STATUS_DENIED,
					 .reason = "permission denied" });
}

/* The pipe is a hole and 4 bytes, and its second pass repeats those bytes. */
static void send_rewound_pipe(struct tcp_peer *peer)
{
	constexpr uint32_t remote_number = REWOUND_PIPE | FRAME_PIPE_PEER_INITIATED;
	struct pipe_info info = specimens_make_pipe_info("disk", PIPE_BYTES, 1);
	FRAME_FIELDS(fields);

	send_open(peer, REWOUND_PIPE, FRAME_REWINDABLE, &info);
	tcp_peer_send_frame(peer->remote, make_header(FRAME_DEMAND, 0, remote_number, 0), nullptr);
	send_response(peer, REWOUND_PIPE,
		      (struct response){ RESPONSE_PRESENCE, .presence = { SPECIMEN_SENDER_TAG,
									  { { 0x79 } },
									  SECOND,
									  PRESENCE_REPEATING } });
	send_response(peer, REWOUND_PIPE, (struct response){ .kind = RESPONSE_JOIN });
	send_response(peer, REWOUND_PIPE, (struct response){ .kind = RESPONSE_ALL_QUERIED });
	tcp_peer_send_frame(peer, make_header(FRAME_START, 0, REWOUND_PIPE, 0), nullptr);
	frame_encode_hole(&fields, HOLE_SIZE);
	tcp_peer_send_frame(peer, make_header(FRAME_HOLE, 0, REWOUND_PIPE, 0), &fields);
	tcp_peer_send_data(peer, REWOUND_PIPE, HOLE_SIZE, "end\n", 0);
	tcp_peer_send_frame(peer->remote,
			    make_header(FRAME_DEMAND, FRAME_IDLE | FRAME_HASH, remote_number, 0),
			    nullptr);
	codec_encode_prefix(&fields, &(struct prefix){ HOLE_SIZE + 4, kept_prefix.digest });
	tcp_peer_send_frame(peer, make_header(FRAME_PREFIX, 0, REWOUND_PIPE, 0), &fields);
	tcp_peer_send_frame(peer->remote,
			    make_header(FRAME_DEMAND, FRAME_REWIND, remote_number, HOLE_SIZE),
			    nullptr);
	frame_encode_rewound(&fields, HOLE_SIZE);
	tcp_peer_send_frame(peer, make_header(FRAME_REWOUND, 0, REWOUND_PIPE, HOLE_SIZE + 4),
			    &fields);
	tcp_peer_send_data(peer, REWOUND_PIPE, HOLE_SIZE + 4, "end\n", 0);
	send_end(peer, make_header(FRAME_END, 0, REWOUND_PIPE, HOLE_SIZE + 8),
		 (struct end_frame){ .repeated_bytes = 4 });
	send_response(peer, REWOUND_PIPE,
		      (struct response){ RESPONSE_COMPLETE, .byte_count = HOLE_SIZE + 4 });
	tcp_peer_send_frame(peer, make_header(FRAME_SETTLE, FRAME_FINAL, REWOUND_PIPE, 0), nullptr);
}

static void send_attempt(struct tcp_peer *peer)
{
	struct pipe_info info = specimens_make_pipe_info("log", PIPE_LINES, 1);
	struct slice start_list =
		start_list_encode(7, &(struct start_entry){ specimen_receiver.id, 7, true }, 1);
	FRAME_FIELDS(fields);

	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_attempt_reference(
		&info.attributes, &(struct attempt_reference){ { { 0xe5 } }, 2, HOUR, true });
	send_open(peer, ATTEMPT_PIPE, 0, &info);
	send_response(peer, ATTEMPT_PIPE,
		      (struct response){ RESPONSE_CONFIRM,
					 .confirmation = { 0xf6, 7, 7, CONFIRMATION_RUNNING } });
	send_owned_frame(
		peer, (struct frame){ make_header(FRAME_START, 0, ATTEMPT_PIPE, 0), start_list });
	writer_write_bytes(&fields, (const uint8_t *)"a\nb\n", 4);
	send_messages(peer, ATTEMPT_PIPE, &fields, 2);
	specimens_send_reason(peer, make_header(FRAME_ABORT, FRAME_FINAL, ATTEMPT_PIPE, 4),
			      "interrupted");
	send_response(peer, ATTEMPT_PIPE,
		      (struct response){ RESPONSE_CONFIRM, .byte_count = 4,
					 .confirmation = { 0xf6, 8, 9, CONFIRMATION_SETTLED } });
}

static void append_to_batch(struct frame_batch *batch, struct tcp_peer *peer,
			    struct frame_header header, struct writer *fields)
{
	header.sequence = peer->frame_sequence++;
	frame_batch_append(batch, header, fields, &FRAME_NO_BODY);
	fields->size = 0;
}

/* The second DATA frame is coded as its difference from the first. */
static void send_batched_reply(struct tcp_peer *peer)
{
	struct pipe_info info = specimens_make_pipe_info("job.stdout", PIPE_BYTES, 1);
	struct frame_batch batch = {};
	FRAME_FIELDS(fields);

	info.destination_id = specimen_receiver.id;
	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_request_uuid(&info.attributes, &(struct id){ { 0x97 } });
	codec_encode_info(&fields, &info);
	append_to_batch(&batch, peer, make_header(FRAME_OPEN, FRAME_STARTED, REPLY_PIPE, 0),
			&fields);
	for (uint64_t offset = 0; offset < 6; offset += 3) {
		writer_write_bytes(&fields, (const uint8_t *)"ok\n", 3);
		append_to_batch(&batch, peer, make_header(FRAME_DATA, 0, REPLY_PIPE, offset),
				&fields);
	}
	frame_encode_end(&fields, &(struct end_frame){ .status = STATUS_NONE });
	append_to_batch(&batch, peer, make_header(FRAME_END, 0, REPLY_PIPE, 6), &fields);
	send_owned_frame(peer, frame_batch_encode(&batch));
	send_response(peer, REPLY_PIPE,
		      (struct response){ RESPONSE_DECLINE, .reason = "no sink for the name" });
	send_response(peer, REPLY_PIPE, (struct response){ .kind = RESPONSE_SENT });
}

static void emit_relay_link(struct capture_builder *builder)
{
	struct hello hello = make_hello(specimen_sender, ROLE_SENDER);
	struct tcp_peer peers[2];

	capture_builder_init_connection(builder, peers, 40001);
	hello.forwarding = (struct forwarding){ 0x1234, "db/web*" };
	send_handshake(&peers[0],
		       &(struct preface){ FRAME_VERSION, .is_two_way = true, .is_initiator = true,
					  .shares_stderr = true },
		       &hello);
	hello = make_hello(specimen_receiver, ROLE_RELAY);
	tcp_peer_send_handshake(&peers[1], false, &hello);
	send_manifest(&peers[0]);
	send_continued_file(&peers[0]);
	send_continued_directory(&peers[0]);
	send_rewound_pipe(&peers[0]);
	send_attempt(&peers[0]);
	send_batched_reply(&peers[0]);
	specimens_send_reason(&peers[0], make_header(FRAME_BYE, 0, 0, REPLY_PIPE), "");
	specimens_send_reason(&peers[1], make_header(FRAME_BYE, 0, 0, 0), "");
}

/* A live pipe is redelivered on a parallel link, whose second connection carries the data. */
static void emit_parallel_link(struct capture_builder *builder)
{
	struct hello hellos[] = { make_hello(specimen_sender, ROLE_SENDER),
				  make_hello(specimen_receiver, ROLE_RECEIVER) };
	struct pipe_info info = specimens_make_pipe_info("events", PIPE_LINES, 0);
	struct tcp_peer primary[2], subflow[2];
	FRAME_FIELDS(fields);

	capture_builder_init_connection(builder, primary, 40005);
	capture_builder_init_connection(builder, subflow, 40006);
	for (size_t i = 0; i < COUNT_OF(hellos); i++) {
		hellos[i].link_id.bytes[0] = 0xc3;
		hellos[i].resume_timeout_ns = MINUTE;
		hellos[i].generation = 1;
		hellos[i].reorder_bytes = MIB;
		tcp_peer_send_handshake(&primary[i], i == 0, &hellos[i]);
		hellos[i].has_proof = true;
	}
	send_handshake(&subflow[0],
		       &(struct preface){ FRAME_VERSION, .is_two_way = true, .is_initiator = true,
					  .is_subflow = true, .resume_link_id = hellos[0].link_id },
		       &hellos[0]);
	tcp_peer_send_handshake(&subflow[1], false, &hellos[1]);
	send_open(&primary[0], 1, FRAME_STARTED | FRAME_REOPENED | FRAME_CONTINUED, &info);
	subflow[0].frame_sequence = primary[0].frame_sequence++;
	writer_write_bytes(&fields, (const uint8_t *)"c\nd\n", 4);
	send_messages(&subflow[0], 1, &fields, 2);
	tcp_peer_send_frame(&subflow[1], make_header(FRAME_ACK, 0, 1, 2), nullptr);
	fields.size = 0;
	frame_encode_credit(&fields, &(struct credit){ 0, 16 * KIB, 2, 1, true });
	tcp_peer_send_frame(&primary[1],
			    make_header(FRAME_CREDIT, 0, 1 | FRAME_PIPE_PEER_INITIATED, 4),
			    &fields);
	send_end(&primary[0], make_header(FRAME_END, FRAME_PARTIAL, 1, 4),
		 (struct end_frame){ .message_count = 2 });
}

static void send_control_pipe(struct tcp_peer *peer, const char *name,
			      const struct control_message *messages, size_t message_count)
{
	struct pipe_info info = specimens_make_pipe_info(name, PIPE_FRAMED, 0);
	FRAME_FIELDS(data);

	info.uuid = (struct id){};
	send_open(peer, 1, FRAME_STARTED, &info);
	for (size_t i = 0; i < message_count; i++)
		control_encode_message(&data, &messages[i]);
	send_messages(peer, 1, &data, message_count);
}

static void emit_fanout_link(struct capture_builder *builder)
{
	constexpr struct agent_addresses addresses = {
		{ { { [10] = 0xff, 0xff, 10, 0, 0, 3 }, 7002 }, { { 0xfd, [15] = 3 }, 7002 } }, 2
	};
	static const struct control_message orders[] = {
		{ CONTROL_FEED, .feed = { 2, 4096 }, .masked_key.bytes = { 0x88 },
		  .addresses = addresses },
		{ .type = CONTROL_STOP_FEED },
		{ CONTROL_INPUT_END, .input_size = 9, .input_checksum = 0x995dc9bbdf1939fa },
	};
	static const struct control_message reports[] = {
		{ CONTROL_READY, .addresses = addresses },
		{ CONTROL_PROGRESS, .progress = { 1, 9, 8, SECOND, 2 * SECOND } },
		{ CONTROL_FEED_FAILED, .feed.generation = 2, .feed_failure = FEED_FAILURE_EVICTED,
		  .reason = "offset evicted" },
		{ CONTROL_RESULT, .exit_status = 3, .reason = "the command exited with status 3" },
	};
	struct hello hellos[] = { make_hello(specimen_sender, ROLE_SENDER),
				  make_hello(specimen_receiver, ROLE_RECEIVER) };
	struct tcp_peer peers[2];

	capture_builder_init_connection(builder, peers, 40007);
	for (size_t i = 0; i < COUNT_OF(hellos); i++)
		tcp_peer_send_handshake(&peers[i], i == 0, &hellos[i]);
	send_control_pipe(&peers[0], ORDER_PIPE_NAME, orders, COUNT_OF(orders));
	send_control_pipe(&peers[1], REPORT_PIPE_NAME, reports, COUNT_OF(reports));
}

/* An empty one-way link, whose key is all zeroes. */
static void emit_encrypted_link(struct capture_builder *builder)
{
	struct hello hello = make_hello(specimen_sender, ROLE_SENDER);
	struct frame_cipher cipher = {};
	struct tcp_peer peers[2];
	FRAME_FIELDS(fields);

	capture_builder_init_connection(builder, peers, 40008);
	frame_encode_preface(&fields, &(struct preface){ FRAME_VERSION_ENCRYPTED, .is_keyed = true,
							 .salt.bytes = { 0x5a } });
	struct frame preface = { { FRAME_PREFACE, .tag = peers[0].tag },
				 { .data = fields.data, .size = fields.size } };

	frame_describe_payload(&preface.header, &fields, &FRAME_NO_BODY);
	frame_cipher_init(&cipher, &(struct key){}, &preface);
	tcp_peer_send_frame(&peers[0], preface.header, &fields);
	frame_encode_hello(&fields, &hello);
	send_owned_frame(&peers[0], frame_cipher_encrypt(&cipher,
							 &(struct frame_header){
								 FRAME_HELLO, .tag = peers[0].tag },
							 &fields, &FRAME_NO_BODY));
	fields.size = 0;
	frame_encode_reason(&fields, "");
	send_owned_frame(&peers[0],
			 frame_cipher_encrypt(
				 &cipher, &(struct frame_header){ FRAME_BYE, .tag = peers[0].tag },
				 &fields, &FRAME_NO_BODY));
	frame_cipher_clear(&cipher);
}

/* TLS would follow this PREFACE. */
static void emit_authenticated_link(struct capture_builder *builder)
{
	struct tcp_peer peers[2];
	FRAME_FIELDS(fields);

	capture_builder_init_connection(builder, peers, 40009);
	frame_encode_preface(&fields,
			     &(struct preface){ FRAME_VERSION, .is_two_way = true, .is_keyed = true,
						.has_authorized_keys = true });
	tcp_peer_send_frame(&peers[1], (struct frame_header){ .type = FRAME_PREFACE }, &fields);
}

static void send_feedback(struct udp_peer *receiver, const struct udp_peer *sender,
			  struct record record)
{
	udp_peer_send_feedback(receiver,
			       &(struct feedback){ SPECIMEN_SENDER_TAG, sender->sequence - 1,
						   sender->sequence, 40, 212992 },
			       &record, 1);
}

/* A receiver is deferred, and then gets a pipe that is one hole. */
static void emit_group(struct capture_builder *builder)
{
	struct record offer = {
		RECORD_OFFER,
		.offer = { 1, .is_started = true, .is_rewindable = true, .status = STATUS_NONE,
			   .info = specimens_make_pipe_info("image", PIPE_BYTES, 1) }
	};
	struct progress_record progress = { 1, .supports_holes = true, .credit_bytes = 65536,
					    .can_wait = true };
	struct udp_peer sender, receiver;
	uint8_t block[BLOCK_HEADER_SIZE];
	DECLARE_WRITER(responses, MAX_RECORD_SIZE);

	specimens_init_group(builder, &sender, &receiver);
	offer.offer.info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_file_metadata(&offer.offer.info.attributes, &metadata);
	udp_peer_send_notice(&sender, &offer, 1);
	send_feedback(&receiver, &sender, (struct record){ RECORD_PROGRESS, .progress = progress });
	udp_peer_send_notice(
		&sender,
		(struct record[]){ { RECORD_DEFER,
				     .defer = { SPECIMEN_RECEIVER_TAG, 1, .is_verifying = true } },
				   { RECORD_DEFER,
				     .defer = { SPECIMEN_RECEIVER_TAG, 1, .kept = kept_prefix } } },
		2);
	progress.is_waiting = true;
	progress.resume_offset = kept_prefix.size;
	send_feedback(&receiver, &sender, (struct record){ RECORD_PROGRESS, .progress = progress });
	block_encode_header(block, &(struct block_header){ CHUNK_HOLE, .hole_size = MIB });
	udp_peer_send_piece(&sender, (struct symbol){ .pipe_number = 1,
						      .source_count = 1,
						      .data = block,
						      .size = sizeof(block) });
	offer.offer.state = OFFER_ENDED;
	offer.offer.next_block = 1;
	offer.offer.sent.bytes = MIB;
	udp_peer_send_notice(&sender, &offer, 1);
	progress = (struct progress_record){ 1,
					     true,
					     .supports_holes = true,
					     .next_block = 1,
					     .can_wait = true,
					     .has_all_blocks = true };
	send_feedback(&receiver, &sender, (struct record){ RECORD_PROGRESS, .progress = progress });
	codec_encode_response(&responses, &(struct response){ RESPONSE_REPLACED,
							      { { { 0xb1 } }, "far" },
							      .status = STATUS_NONE });
	codec_encode_response(&responses, &(struct response){ RESPONSE_COMPLETE, specimen_receiver,
							      MIB, .status = STATUS_NONE });
	send_feedback(
		&receiver, &sender,
		(struct record){
			RECORD_ANSWERS,
			.answers = { 1, 0, true, reader_create(responses.data, responses.size) } });
}

static void emit_packets(struct capture_builder *builder)
{
	emit_relay_link(builder);
	emit_parallel_link(builder);
	emit_fanout_link(builder);
	emit_encrypted_link(builder);
	emit_authenticated_link(builder);
	emit_group(builder);
}

int main(void)
{
	specimens_write_capture(emit_packets);
	return EXIT_SUCCESS;
}
