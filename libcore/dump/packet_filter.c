#include "dump/packet_filter.h"

#include <endian.h>

#include "base/memory.h"

constexpr uint32_t PCAP_MAGIC = 0xa1b2c3d4;

struct compiled_filter {
	SLIST_ENTRY(compiled_filter) entry;
	struct link_type type;
	struct bpf_program program;
};

void packet_filter_clear(struct packet_filter *filter)
{
	for (struct compiled_filter *compiled; (compiled = SLIST_FIRST(&filter->programs));) {
		SLIST_REMOVE_HEAD(&filter->programs, entry);
		pcap_freecode(&compiled->program);
		free(compiled);
	}
}

/* libpcap has no filters for these link types, so their IP packets are filtered as raw IP. */
static bool is_filtered_as_raw_ip(int dlt)
{
	return dlt == DLT_NFLOG || dlt == DLT_PPP_WITH_DIR;
}

static struct error *create_pcap_error(const struct packet_filter *filter, pcap_t *pcap)
{
	return error_create(
		ERROR_INVALID,
		"filter \"%s\": %s (link type %s; see pcap-filter(7); a file goes after -r)",
		filter->expression, pcap_geterr(pcap),
		pcap_datalink_val_to_description_or_dlt(pcap_datalink(pcap)));
}

static struct error *compile_program(const struct packet_filter *filter, pcap_t *pcap,
				     struct bpf_program *program)
{
	if (pcap_compile(pcap, program, filter->expression, true, PCAP_NETMASK_UNKNOWN) == 0)
		return nullptr;
	return create_pcap_error(filter, pcap);
}

/*
 * Compiles against an empty pcap file. With pcap_open_dead(), libpcap would assume this host's byte
 * order and address families, and so reject the loopback packets of other systems.
 */
static struct error *compile_for_file(const struct packet_filter *filter, struct link_type type,
				      struct bpf_program *program)
{
	uint32_t dlt = is_filtered_as_raw_ip(type.dlt) ? DLT_RAW : (uint32_t)type.dlt;
	struct pcap_file_header header = {
		.magic = type.is_big_endian ? htobe32(PCAP_MAGIC) : htole32(PCAP_MAGIC),
		.version_major = type.is_big_endian ? htobe16(PCAP_VERSION_MAJOR)
						    : htole16(PCAP_VERSION_MAJOR),
		.linktype = type.is_big_endian ? htobe32(dlt) : htole32(dlt),
	};
	char message[PCAP_ERRBUF_SIZE];
	FILE *file = memory_check_allocation(fmemopen(&header, sizeof(header), "r"));
	pcap_t *pcap = memory_check_allocation(pcap_fopen_offline(file, message));
	struct error *error = compile_program(filter, pcap, program);

	pcap_close(pcap);
	return error;
}

/* Returns the cached or newly compiled program for `type`, or nullptr after setting `*error`. */
static const struct bpf_program *ensure_program(struct packet_filter *filter, struct link_type type,
						struct error **error)
{
	struct compiled_filter *compiled;

	SLIST_FOREACH (compiled, &filter->programs, entry)
		if (compiled->type.dlt == type.dlt &&
		    compiled->type.is_big_endian == type.is_big_endian)
			return &compiled->program;
	compiled = NEW(struct compiled_filter);
	compiled->type = type;
	*error = compile_for_file(filter, type, &compiled->program);
	if (*error) {
		free(compiled);
		return nullptr;
	}
	SLIST_INSERT_HEAD(&filter->programs, compiled, entry);
	return &compiled->program;
}

struct error *packet_filter_compile(struct packet_filter *filter, struct link_type type)
{
	struct error *error = nullptr;

	if (link_layer_from_dlt(type.dlt) != LAYER_UNSUPPORTED)
		ensure_program(filter, type, &error);
	return error;
}

struct error *packet_filter_attach(struct packet_filter *filter, pcap_t *pcap)
{
	struct link_type type = { pcap_datalink(pcap), BYTE_ORDER == BIG_ENDIAN };
	struct bpf_program program;

	if (is_filtered_as_raw_ip(type.dlt))
		return packet_filter_compile(filter, type);

	struct error *error = compile_program(filter, pcap, &program);

	if (error)
		return error;
	filter->is_attached = pcap_setfilter(pcap, &program) == 0;
	pcap_freecode(&program);
	return filter->is_attached ? nullptr : create_pcap_error(filter, pcap);
}

bool packet_filter_match(struct packet_filter *filter, struct link_type type,
			 struct captured_bytes bytes, struct error **error)
{
	if (!filter->expression || filter->is_attached ||
	    link_layer_from_dlt(type.dlt) == LAYER_UNSUPPORTED)
		return true;

	const struct bpf_program *program = ensure_program(filter, type, error);

	if (!program)
		return false;
	if (is_filtered_as_raw_ip(type.dlt)) {
		struct reader in = reader_create(bytes.data, bytes.size);

		if (link_layer_skip_header(&in, link_layer_from_dlt(type.dlt)) != LINK_PAYLOAD_IP ||
		    reader_get_result(&in) != DECODE_OK)
			return false;
		bytes = captured_bytes_skip_prefix(bytes, bytes.size - in.remaining_bytes);
	}
	struct pcap_pkthdr header = { .caplen = (uint32_t)bytes.size,
				      .len = (uint32_t)captured_bytes_get_length(&bytes) };

	return pcap_offline_filter(program, &header, bytes.data) != 0;
}
