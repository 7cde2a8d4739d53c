/* Fuzzes every layer and output of the dissector with packets of any link type. */
#include "base/memory.h"
#include "base/slice.h"
#include "base/units.h"
#include "support/dissector_fixture.h"
#include "support/fuzz.h"

/* Each packet in `data` is preceded by its link layer, delay, missing bytes and length. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader in = reader_create(data, size);
	struct dissector_fixture fixture;

	dissector_fixture_init(&fixture, nullptr);
	fixture.printer.should_print_payload = true;
	while (in.remaining_bytes > 0 && reader_get_result(&in) == DECODE_OK) {
		enum link_layer layer = reader_read_u8(&in) % (LAYER_UNSUPPORTED + 1);
		uint64_t delay_ns = reader_read_u8(&in) * SECOND / 4;
		size_t missing_bytes = reader_read_u8(&in), requested_length = reader_read_u16(&in),
		       length = MIN(requested_length, in.remaining_bytes);
		/* A copy, so that ASan detects a read past the end of the packet. */
		struct slice packet = slice_copy(reader_consume_bytes(&in, length), length);

		fixture.builder.now_ns += delay_ns;
		dissector_handle_packet(
			&fixture.dissector, layer, fixture.builder.now_ns,
			(struct captured_bytes){ packet.data, length, missing_bytes });
		slice_release(&packet);
	}
	dissector_fixture_finish_output(&fixture);
	assert(dissector_fixture_is_output_printable(&fixture));
	dissector_fixture_clear(&fixture);
	return 0;
}
