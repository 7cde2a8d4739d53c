/*
 * interleave-pcapng PCAP... >OUT: writes a pcapng with one interface for each PCAP, and takes the
 * packets from them round-robin. All PCAPs contain the same packets. Interfaces differ in snap
 * length and time base, and consecutive sections in byte order.
 */
#include <err.h>
#include <pcap/pcap.h>

#include "base/memory.h"
#include "dump/pcapng.h"
#include "support/capture_builder.h"

constexpr size_t MAX_INPUT_COUNT = 8;
constexpr size_t PACKETS_PER_SECTION = 16;
constexpr size_t MAX_BODY_SIZE = 1 << 18;
constexpr uint64_t MICROSECONDS_PER_SECOND = 1'000'000;

static const struct time_base {
	uint8_t resolution; /* if_tsresol; 0 for the default */
	uint64_t ticks_per_second;
	uint64_t offset_seconds;
} time_bases[] = {
	{ 0, MICROSECONDS_PER_SECOND, 0 },
	{ 9, 1'000'000'000, 0 },
	{ 0x80 | 30, 1 << 30, 1000 },
};

static bool is_big_endian;

static void write_uint(struct writer *out, uint64_t value, size_t width)
{
	for (size_t i = 0; i < width; i++)
		writer_write_u8(out, (uint8_t)(value >> 8 * (is_big_endian ? width - 1 - i : i)));
}

static void pad_to_word(struct writer *out)
{
	while (out->size % sizeof(uint32_t) != 0)
		writer_write_u8(out, 0);
}

static void write_option(struct writer *out, uint16_t code, uint64_t value, size_t width)
{
	write_uint(out, code, 2);
	write_uint(out, width, 2);
	write_uint(out, value, width);
	pad_to_word(out);
}

/* Empties `body` for the next block. */
static void write_block(uint32_t type, struct writer *body)
{
	DECLARE_WRITER(header, 8);

	pad_to_word(body);
	write_uint(&header, type, 4);
	write_uint(&header, body->size + 12, 4);
	fwrite(header.data, 1, header.size, stdout);
	fwrite(body->data, 1, body->size, stdout);
	fwrite(header.data + 4, 1, 4, stdout);
	body->size = 0;
}

static void start_section(pcap_t *const *inputs, size_t input_count)
{
	DECLARE_WRITER(body, 64);

	is_big_endian = !is_big_endian;
	write_uint(&body, 0x1a2b3c4d, 4);
	write_uint(&body, 1, 2); /* version 1.0 */
	write_uint(&body, 0, 2);
	write_uint(&body, UINT64_MAX, 8); /* unknown section length */
	write_block(PCAPNG_MAGIC, &body);
	for (size_t i = 0; i < input_count; i++) {
		const struct time_base *base = &time_bases[i % COUNT_OF(time_bases)];
		int dlt = pcap_datalink(inputs[i]);

		write_uint(&body, dlt == DLT_RAW ? 101 : (uint64_t)dlt, 2);
		write_uint(&body, 0, 2);
		write_uint(&body, MAX_BODY_SIZE - i, 4);
		write_option(&body, 2, 'x', 1); /* if_name */
		if (base->resolution)
			write_option(&body, 9, base->resolution, 1);
		write_option(&body, 14, base->offset_seconds, 8);
		write_option(&body, 0, 0, 0);
		write_block(1, &body);
	}
	write_option(&body, 0, 0, 0);
	write_block(4, &body); /* name resolution, which readers may skip */
}

static void write_packet(size_t index, const struct pcap_pkthdr *header, const uint8_t *data)
{
	const struct time_base *base = &time_bases[index % COUNT_OF(time_bases)];
	uint64_t ticks =
		((uint64_t)header->ts.tv_sec - base->offset_seconds) * base->ticks_per_second +
		howmany((uint64_t)header->ts.tv_usec * base->ticks_per_second,
			MICROSECONDS_PER_SECOND);
	DECLARE_WRITER(body, MAX_BODY_SIZE);

	write_uint(&body, index, 4);
	write_uint(&body, ticks >> 32, 4);
	write_uint(&body, ticks, 4);
	write_uint(&body, header->caplen, 4);
	write_uint(&body, header->len, 4);
	writer_write_bytes(&body, data, header->caplen);
	pad_to_word(&body);
	write_option(&body, 2, 0, 4); /* epb_flags */
	write_block(6, &body);
}

/* Returns false at the end of the input. */
static bool copy_packet(pcap_t *const *inputs, size_t input_count, size_t packet_index)
{
	for (size_t i = 0; i < input_count; i++) {
		struct pcap_pkthdr *header;
		const uint8_t *data;

		if (pcap_next_ex(inputs[i], &header, &data) != 1)
			return false;
		if (i == packet_index % input_count)
			write_packet(i, header, data);
	}
	return true;
}

int main(int argc, char **argv)
{
	size_t input_count = (size_t)argc - 1, packet_index = 0;
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *inputs[MAX_INPUT_COUNT];

	if (input_count == 0 || input_count > MAX_INPUT_COUNT)
		errx(2, "usage: interleave-pcapng PCAP... >OUT");
	for (size_t i = 0; i < input_count; i++) {
		inputs[i] = pcap_open_offline(argv[i + 1], error);
		if (!inputs[i])
			errx(EXIT_FAILURE, "%s", error);
	}
	do {
		if (packet_index % PACKETS_PER_SECTION == 0)
			start_section(inputs, input_count);
	} while (copy_packet(inputs, input_count, packet_index++));
	for (size_t i = 0; i < input_count; i++)
		pcap_close(inputs[i]);
	return EXIT_SUCCESS;
}
