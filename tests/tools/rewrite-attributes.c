/*
 * rewrite-attributes [TYPE]...: copies a saved stream from stdin to stdout, and replaces the
 * attribute list of each pipe by an empty attribute of each TYPE.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/units.h"
#include "link/frame.h"

static void replace_attributes(struct writer *payload, const struct attribute_list *attributes)
{
	struct reader reader = reader_create(payload->data, payload->size);
	struct codec_strings strings;
	struct pipe_info info;

	if (codec_decode_info(&reader, &info, &strings) != DECODE_OK)
		errx(EXIT_FAILURE, "invalid OPEN frame");
	info.attributes = *attributes;
	payload->size = 0;
	codec_encode_info(payload, &info);
}

int main(int argc, char **argv)
{
	static uint8_t payload_bytes[FRAME_MAX_PAYLOAD_SIZE];
	uint8_t header_bytes[FRAME_HEADER_SIZE];
	struct attribute_list attributes = { .entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };

	for (int i = 1; i < argc; i++) {
		uint64_t type;

		if (!units_parse_count(argv[i], &type) || type > UINT8_MAX)
			errx(2, "invalid attribute type: %s", argv[i]);
		attribute_list_append(&attributes, (uint8_t)type, &(struct writer){});
	}
	while (fread(header_bytes, sizeof(header_bytes), 1, stdin) == 1) {
		struct reader reader = reader_create(header_bytes, sizeof(header_bytes));
		struct writer writer = writer_create(header_bytes, sizeof(header_bytes));
		struct writer payload = writer_create(payload_bytes, sizeof(payload_bytes));
		struct frame_header header;

		if (frame_decode_header(&reader, &header) != DECODE_OK ||
		    fread(payload_bytes, 1, header.length, stdin) != header.length)
			errx(EXIT_FAILURE, "invalid or truncated frame");
		payload.size = header.length;
		if (header.type == FRAME_OPEN)
			replace_attributes(&payload, &attributes);
		header.length = (uint32_t)payload.size;
		header.payload_checksum = checksum_update(0, payload.data, payload.size);
		frame_encode_header(&writer, &header);
		fwrite(writer.data, 1, writer.size, stdout);
		fwrite(payload.data, 1, payload.size, stdout);
	}
	return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
