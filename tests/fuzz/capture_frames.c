/* Fuzzes the dissector with frames and datagrams that have correct checksums and any contents. */
#include "base/memory.h"
#include "base/units.h"
#include "group/block.h"
#include "support/dissector_fixture.h"
#include "support/fuzz.h"

constexpr size_t TCP_PEER_COUNT = 4;
constexpr size_t UDP_PEER_COUNT = 2;
constexpr size_t MAX_BODY_SIZE = UINT8_MAX;
constexpr size_t SEGMENT_SIZE = 1400;
enum capture_step {
	STEP_FRAME,
	STEP_BYTES,
	STEP_TCP_GAP,
	STEP_DATAGRAM,
	STEP_BLOCK,
	STEP_LARGE_FRAME,
	STEP_COUNT
};

static struct writer read_body(struct reader *in, uint8_t buffer[MAX_BODY_SIZE])
{
	size_t size = reader_read_u8(in);

	reader_read_bytes(in, buffer, size);
	return (struct writer){ .data = buffer, .size = size };
}

static void send_frame(struct tcp_peer *tcp_peer, struct reader *in, struct writer *body)
{
	struct frame_header header = { .type = reader_read_u8(in) };

	header.flags = reader_read_u8(in);
	header.pipe_number = reader_read_u32(in);
	header.offset = reader_read_u64(in);
	tcp_peer->frame_sequence -= reader_read_u8(in);
	tcp_peer_send_frame(tcp_peer, header, body);
}

/* Sends a frame that is checksummed in place. It may stop early, for the next step to continue. */
static void send_large_frame(struct tcp_peer *tcp_peer, struct reader *in)
{
	static const uint8_t zeroes[2 * (size_t)STREAMING_CRC_TAIL_SIZE];
	struct frame_header header = { FRAME_DATA, .pipe_number = 1,
				       .offset = reader_read_u16(in) };
	DECLARE_WRITER(out, FRAME_HEADER_SIZE + sizeof(zeroes));

	tcp_peer_encode_frame(&out, tcp_peer, header,
			      &(struct writer){ (uint8_t *)zeroes, .size = sizeof(zeroes) });
	out.size -= reader_read_u16(in) % sizeof(zeroes);
	for (size_t offset = 0; offset < out.size; offset += SEGMENT_SIZE)
		tcp_peer_send_segment(tcp_peer, 0, out.data + offset,
				      MIN(SEGMENT_SIZE, out.size - offset));
}

/* Sends a block with a correct checksum, in one symbol. */
static void send_block(struct udp_peer *udp_peer, struct reader *in, const struct writer *body)
{
	struct block_header header = { .stored_size = (uint32_t)body->size,
				       .uncompressed_size = (uint32_t)body->size };
	uint8_t block[BLOCK_HEADER_SIZE + MAX_BODY_SIZE];
	struct writer stored = writer_create(block + BLOCK_HEADER_SIZE, MAX_BODY_SIZE);
	struct symbol symbol = { .pipe_number = 1,
				 .source_count = 1,
				 .data = block,
				 .size = BLOCK_HEADER_SIZE + body->size };

	header.shape = reader_read_u8(in) % CHUNK_GAP;
	header.message_count = reader_read_u8(in);
	header.position.bytes = reader_read_u64(in);
	symbol.block_id = reader_read_u32(in);
	writer_write_bytes(&stored, body->data, body->size);
	block_encode_header(block, &header);
	udp_peer_send_piece(udp_peer, symbol);
}

static void run_step(struct reader *in, struct tcp_peer *tcp_peers, struct udp_peer *udp_peers)
{
	uint8_t buffer[MAX_BODY_SIZE];
	enum capture_step step = reader_read_u8(in) % STEP_COUNT;
	uint8_t peer_index = reader_read_u8(in);
	struct writer body = read_body(in, buffer);
	struct tcp_peer *tcp_peer = &tcp_peers[peer_index % TCP_PEER_COUNT];

	if (step == STEP_FRAME)
		send_frame(tcp_peer, in, &body);
	else if (step == STEP_BYTES)
		tcp_peer_send_segment(tcp_peer, reader_read_u8(in), body.data, body.size);
	else if (step == STEP_TCP_GAP)
		tcp_peer->tcp_sequence += reader_read_u32(in);
	else if (step == STEP_DATAGRAM)
		udp_peer_send_datagram(&udp_peers[peer_index % UDP_PEER_COUNT],
				       reader_read_u8(in) % 3 + 1, &body);
	else if (step == STEP_BLOCK)
		send_block(&udp_peers[0], in, &body);
	else
		send_large_frame(tcp_peer, in);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct key key;
	struct reader in = reader_create(data, size);
	struct udp_peer udp_peers[UDP_PEER_COUNT];
	struct tcp_peer tcp_peers[TCP_PEER_COUNT];
	struct dissector_fixture fixture;
	uint8_t option_flags = reader_read_u8(&in);

	dissector_fixture_init(&fixture, option_flags & 2 ? &key : nullptr);
	fixture.printer.is_json = option_flags & 1;
	capture_builder_init_connection(&fixture.builder, tcp_peers, 1);
	capture_builder_init_connection(&fixture.builder, tcp_peers + 2, 2);
	for (size_t i = 0; i < UDP_PEER_COUNT; i++) {
		udp_peers[i] =
			(struct udp_peer){ .builder = &fixture.builder,
					   .address = capture_builder_make_address(1, 1),
					   .destination = capture_builder_make_address(0, 1) };
		encryptor_init(&udp_peers[i].encryptor, nullptr, i, 0);
	}
	while (in.remaining_bytes > 0 && reader_get_result(&in) == DECODE_OK) {
		fixture.builder.now_ns += reader_read_u8(&in) * SECOND / 16;
		run_step(&in, tcp_peers, udp_peers);
	}
	dissector_fixture_finish_output(&fixture);
	assert(dissector_fixture_is_output_printable(&fixture));
	dissector_fixture_clear(&fixture);
	return 0;
}
