/* Fuzzes TCP reassembly: each byte is delivered at its correct offset, within the budget. */
#include "base/memory.h"
#include "base/units.h"
#include "dump/tcp_reassembly.h"
#include "support/fuzz.h"

struct reassembly_checker {
	struct tcp_reassembly reassembly;
	uint32_t next_sequence;
};

static uint8_t get_expected_byte(uint32_t sequence)
{
	return (uint8_t)(sequence % 251);
}

static void check_delivery(struct tcp_reassembly *reassembly, struct captured_bytes bytes)
{
	struct reassembly_checker *checker =
		CONTAINER_OF(reassembly, struct reassembly_checker, reassembly);

	assert(captured_bytes_get_length(&bytes) > 0);
	for (uint32_t i = 0; i < bytes.size; i++)
		assert(bytes.data[i] == get_expected_byte(checker->next_sequence + i));
	checker->next_sequence += (uint32_t)captured_bytes_get_length(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader in = reader_create(data, size);
	struct budget budget = { .max_bytes = 4 * KIB };
	struct reassembly_checker checker = {
		{ .deliver_bytes = check_delivery, .budget = &budget }, reader_read_u32(&in)
	};
	uint8_t segment[UINT8_MAX];

	tcp_reassembly_set_first_sequence(&checker.reassembly, checker.next_sequence);
	for (uint64_t now_ns = 0; reader_get_result(&in) == DECODE_OK; now_ns += SECOND / 8) {
		unsigned shift = reader_read_u8(&in) % 24;
		uint32_t sequence =
			checker.next_sequence + ((uint32_t)(int16_t)reader_read_u16(&in) << shift);
		struct captured_bytes bytes = { segment, reader_read_u8(&in), 0 };

		bytes.missing_size = reader_read_u8(&in);
		for (uint32_t i = 0; i < bytes.size; i++)
			segment[i] = get_expected_byte(sequence + i);
		if (captured_bytes_get_length(&bytes) > 0)
			tcp_reassembly_add_segment(&checker.reassembly, sequence, bytes);
		else
			tcp_reassembly_handle_ack(&checker.reassembly, sequence, now_ns);
		assert(budget.used_bytes <= budget.max_bytes);
	}
	tcp_reassembly_flush_segments(&checker.reassembly);
	assert(budget.used_bytes == 0);
	return 0;
}
