#include "link/tap.h"

/* Re-encodes the HELLO in `reader` without its secret or proof. Writes nothing if it is invalid. */
static void encode_redacted_hello(struct writer *writer, struct reader reader)
{
	struct codec_strings strings;
	struct hello hello;
	enum decode_result result = frame_decode_hello(&reader, &hello, &strings);

	explicit_bzero(&hello.proof, sizeof(hello.proof));
	if (result == DECODE_OK)
		frame_encode_hello(writer, &hello);
}

void tap_record_frame(struct tap *tap, struct tap_connection *tap_connection,
		      enum tap_direction direction, struct frame_header header,
		      const struct writer *fields, const struct slice *body)
{
	FRAME_FIELDS(encoded_header);
	FRAME_FIELDS(hello);

	if (header.type == FRAME_HELLO) {
		encode_redacted_hello(&hello, fields->size > 0
						      ? reader_create(fields->data, fields->size)
						      : reader_create(body->data, body->size));
		fields = &hello;
		body = &FRAME_NO_BODY;
	}
	frame_describe_payload(&header, fields, body);
	frame_encode_header(&encoded_header, &header);
	tap->handle_frame(tap, tap_connection, direction,
			  (struct iovec[]){ { encoded_header.data, encoded_header.size },
					    { fields->data, fields->size },
					    { body->data, body->size } });
}
