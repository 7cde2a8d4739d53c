/*
 * forge-stream NODE NAME [VIOLATION]: writes a one-way stream with one pipe, without validating
 * NODE or NAME. The pipe is empty, unless VIOLATION selects a rule to break:
 *
 *   hello     the HELLO has the maximum frame size, and its last byte is missing
 *   frame     a frame is one byte too large
 *   inflated  a frame declares an inflated size of 4G
 *   bomb      a frame declares the maximum inflated size, and inflates to 64M
 *   hole      the pipe is a hole of 1E
 *   unlisted  the pipe is flagged as one of several, and has no manifest
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "link/frame.h"

constexpr size_t BOMB_SIZE = 64 << 20;
constexpr uint64_t EXABYTE = UINT64_C(1) << 60;
constexpr size_t ZLIB_HEADER_SIZE = 2;

/* Writes a frame without the last `omitted_bytes` of `payload`, and empties `payload`. */
static void write_truncated_frame(struct frame_header header, struct writer *payload,
				  size_t omitted_bytes)
{
	uint8_t bytes[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(bytes, sizeof(bytes));

	header.length = (uint32_t)payload->size;
	header.payload_checksum = checksum_update(0, payload->data, payload->size);
	frame_encode_header(&writer, &header);
	fwrite(writer.data, 1, writer.size, stdout);
	fwrite(payload->data, 1, payload->size - omitted_bytes, stdout);
	payload->size = 0;
}

static void write_frame(struct frame_header header, struct writer *payload)
{
	write_truncated_frame(header, payload, 0);
}

static void write_deflate_bomb(struct writer *payload)
{
	static uint8_t compressed[FRAME_MAX_DATA_SIZE];
	uint8_t *zeroes = memory_allocate_zeroed(1, BOMB_SIZE);
	uLongf size = sizeof(compressed);

	compress2(compressed, &size, zeroes, BOMB_SIZE, Z_BEST_SPEED);
	writer_write_bytes(payload, compressed + ZLIB_HEADER_SIZE, size - ZLIB_HEADER_SIZE);
	free(zeroes);
}

/* Returns the data size that the frame declares. */
static uint64_t write_oversized_frame(const char *violation, struct writer *payload)
{
	struct frame_header header = { .type = FRAME_DATA, .sequence = 1, .pipe_number = 1 };

	if (strcmp(violation, "hole") == 0) {
		header.type = FRAME_HOLE;
		frame_encode_hole(payload, EXABYTE);
		write_frame(header, payload);
		return EXABYTE;
	}
	uint32_t size = strcmp(violation, "bomb") == 0 ? FRAME_MAX_DATA_SIZE : UINT32_MAX;

	if (strcmp(violation, "frame") == 0) {
		payload->size = size = FRAME_MAX_PAYLOAD_SIZE + 1;
	} else {
		header.flags = FRAME_DEFLATED;
		writer_write_u32(payload, size);
		write_deflate_bomb(payload);
	}
	write_frame(header, payload);
	return size;
}

int main(int argc, char **argv)
{
	static uint8_t bytes[FRAME_MAX_PAYLOAD_SIZE + 1];

	if (argc != 3 && argc != 4)
		errx(2, "usage: forge-stream NODE NAME [VIOLATION]");
	bool is_unlisted = argv[3] && strcmp(argv[3], "unlisted") == 0;
	const char *violation = is_unlisted ? nullptr : argv[3];
	struct writer payload = writer_create(bytes, sizeof(bytes));
	struct node node = { id_generate_random(), argv[1] };
	uint32_t end_sequence = violation ? 2 : 1; /* the sequence number of END */

	frame_encode_preface(&payload,
			     &(struct preface){ .version = FRAME_VERSION, .is_initiator = true });
	write_frame((struct frame_header){ .type = FRAME_PREFACE }, &payload);
	frame_encode_hello(&payload, &(struct hello){ .node = node,
						      .allows_compression = true,
						      .window_bytes = 1,
						      .timeout_ns = NEVER });
	if (violation && strcmp(violation, "hello") == 0) {
		payload.size = FRAME_MAX_PAYLOAD_SIZE;
		write_truncated_frame((struct frame_header){ .type = FRAME_HELLO }, &payload, 1);
		return EXIT_SUCCESS;
	}
	write_frame((struct frame_header){ .type = FRAME_HELLO }, &payload);
	codec_encode_info(&payload, &(struct pipe_info){ .uuid = id_generate_random(),
							 .name = argv[2],
							 .origin = node,
							 .has_more_pipes = is_unlisted });
	write_frame((struct frame_header){ .type = FRAME_OPEN,
					   .flags = FRAME_STARTED,
					   .pipe_number = 1 },
		    &payload);
	uint64_t size = violation ? write_oversized_frame(violation, &payload) : 0;

	frame_encode_end(&payload, &(struct end_frame){ .status = STATUS_NONE });
	write_frame((struct frame_header){ .type = FRAME_END,
					   .sequence = end_sequence,
					   .pipe_number = 1,
					   .offset = size },
		    &payload);
	frame_encode_reason(&payload, "");
	write_frame((struct frame_header){ .type = FRAME_BYE,
					   .sequence = end_sequence + 1,
					   .offset = 1 },
		    &payload);
	return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
