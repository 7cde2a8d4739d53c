/*
 * rewrite-capture TRANSFORM [NUMBER] <IN >OUT: rewrites a capture of IPv4 with another link type or
 * tunnel, or with loss, reordering or offload. `transforms` lists the choices.
 */
#include <err.h>
#include <netinet/ip.h>
#include <pcap/pcap.h>
#include <string.h>

#include "base/memory.h"
#include "support/capture_builder.h"
#include "support/random.h"

constexpr size_t MAX_PACKET_SIZE = 1 << 18;
constexpr size_t MAX_IP_PAYLOAD_SIZE = 65535 - 100;
constexpr size_t ETHERNET_HEADER_SIZE = 14;
constexpr size_t UDP_HEADER_SIZE = 8;
constexpr size_t FRAGMENT_SIZE = 504;
constexpr size_t REORDER_WINDOW = 4;
constexpr size_t MAX_COALESCED_DATAGRAMS = 44;

struct input_packet {
	struct timeval time;
	struct ip_packet ip; /* its payload is a copy */
};

struct rewrite_job {
	const struct transform *transform;
	size_t parameter;
	struct input_packet *packets;
	size_t packet_count;
	size_t coalesced_count; /* the packets before this index have been written */
	pcap_dumper_t *dumper;
};

struct transform {
	const char *name;
	void (*rewrite)(struct rewrite_job *job, size_t index);
	int link_type;
	uint8_t link_header[64];
	size_t link_header_size;
	uint8_t tunnel_protocol;   /* for encapsulate_packet() */
	uint8_t tunnel_header[64]; /* follows any UDP header */
	size_t tunnel_header_size;
};

/* Writes an extension header of `size` bytes. The unit of `length_field` depends on its type. */
static void write_extension_header(struct writer *out, uint8_t next_header, uint8_t length_field,
				   size_t size)
{
	static const uint8_t padding[16];

	writer_write_u8(out, next_header);
	writer_write_u8(out, length_field);
	writer_write_bytes(out, padding, size - 2);
}

static void write_ipv6_header(struct writer *out, const struct ip_packet *ip)
{
	static const uint8_t prefix[12] = { 0xfd };
	DECLARE_WRITER(extensions, 64);

	write_extension_header(&extensions, IPPROTO_ROUTING, 0, 8);
	write_extension_header(&extensions, IPPROTO_AH, 1, 16);
	write_extension_header(&extensions, IPPROTO_DSTOPTS, 2, 16);
	write_extension_header(&extensions, ip->is_fragment ? IPPROTO_FRAGMENT : ip->protocol, 0,
			       8);
	if (ip->is_fragment) {
		write_extension_header(&extensions, ip->protocol, 0, 2);
		writer_write_u16(&extensions,
				 (uint16_t)(ip->fragment_offset | ip->has_more_fragments));
		writer_write_u32(&extensions, ip->id);
	}
	writer_write_u32(out, UINT32_C(6) << 28);
	writer_write_u16(out, (uint16_t)(extensions.size + ip->payload.size));
	writer_write_u8(out, IPPROTO_HOPOPTS);
	writer_write_u8(out, 64);
	writer_write_bytes(out, prefix, sizeof(prefix));
	writer_write_bytes(out, ip->source.address, 4);
	writer_write_bytes(out, prefix, sizeof(prefix));
	writer_write_bytes(out, ip->destination.address, 4);
	writer_write_bytes(out, extensions.data, extensions.size);
}

static bool is_transform(const struct rewrite_job *job, const char *name)
{
	return strcmp(job->transform->name, name) == 0;
}

/* PPPoE and NFLOG have a length that includes the IP packet. */
static void set_length_fields(const struct transform *transform, struct writer *packet)
{
	bool is_pppoe = strncmp(transform->name, "pppoe", strlen("pppoe")) == 0;

	if (!is_pppoe && transform->link_type != DLT_NFLOG)
		return;

	uint16_t length =
		(uint16_t)(packet->size - transform->link_header_size + (is_pppoe ? 2 : 4));
	struct writer field =
		writer_create(packet->data + transform->link_header_size - 4, sizeof(length));

	writer_write_u16(&field, strcmp(transform->name, "nflog") == 0 ? __builtin_bswap16(length)
								       : length);
}

/* Every IP checksum is 0, which is wrong, as in a capture with checksum offload. */
static void write_packet(struct rewrite_job *job, const struct input_packet *packet)
{
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	writer_write_bytes(&out, job->transform->link_header, job->transform->link_header_size);
	if (job->transform->link_type == DLT_IPV6)
		write_ipv6_header(&out, &packet->ip);
	else
		capture_builder_write_ipv4(&out, &packet->ip, packet->ip.payload.size);
	if (is_transform(job, "no-length"))
		memset(out.data + job->transform->link_header_size + 2, 0, 2);
	writer_write_bytes(&out, packet->ip.payload.data, packet->ip.payload.size);
	set_length_fields(job->transform, &out);

	size_t size = is_transform(job, "snap") ? MIN(out.size, job->parameter) : out.size;

	pcap_dump((u_char *)job->dumper,
		  &(struct pcap_pkthdr){ packet->time, (uint32_t)size, (uint32_t)out.size },
		  out.data);
}

static void copy_packet(struct rewrite_job *job, size_t index)
{
	write_packet(job, &job->packets[index]);
}

/* Writes the fragments in reverse order, and the second one twice. */
static void fragment_packet(struct rewrite_job *job, size_t index)
{
	struct captured_bytes payload = job->packets[index].ip.payload;
	struct input_packet fragment = job->packets[index];

	fragment.ip.id = (uint32_t)index;
	fragment.ip.is_fragment = payload.size > FRAGMENT_SIZE;
	for (size_t i = howmany(payload.size, FRAGMENT_SIZE); i-- > 0;) {
		fragment.ip.fragment_offset = (uint32_t)(i * FRAGMENT_SIZE);
		fragment.ip.payload = captured_bytes_get_prefix(
			captured_bytes_skip_prefix(payload, i * FRAGMENT_SIZE), FRAGMENT_SIZE);
		fragment.ip.has_more_fragments = (i + 1) * FRAGMENT_SIZE < payload.size;
		write_packet(job, &fragment);
		if (i == 1)
			write_packet(job, &fragment);
	}
}

static void duplicate_packet(struct rewrite_job *job, size_t index)
{
	copy_packet(job, index);
	if (index >= 2)
		copy_packet(job, index - 2);
}

/* After the handshake, reverses each run of REORDER_WINDOW packets. */
static void reorder_packet(struct rewrite_job *job, size_t index)
{
	size_t first = index - index % REORDER_WINDOW,
	       last = MIN(first + REORDER_WINDOW, job->packet_count) - 1;

	copy_packet(job, first == 0 ? index : last - (index - first));
}

/* Writes the second half of each TCP segment, and then all of it as a retransmission. */
static void retransmit_segment(struct rewrite_job *job, size_t index)
{
	struct input_packet second_half = job->packets[index];
	struct transport_segment segment;
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	if (packet_decode_segment(&second_half.ip, &segment) == PACKET_OK &&
	    second_half.ip.protocol == IPPROTO_TCP && segment.payload.size > 1) {
		size_t skipped_bytes = segment.payload.size / 2;

		writer_write_bytes(&out, second_half.ip.payload.data, 4);
		writer_write_u32(&out, segment.sequence + (uint32_t)skipped_bytes);
		writer_write_bytes(&out, second_half.ip.payload.data + 8,
				   second_half.ip.payload.size - segment.payload.size - 8);
		writer_write_bytes(&out, segment.payload.data + skipped_bytes,
				   segment.payload.size - skipped_bytes);
		second_half.ip.payload = (struct captured_bytes){ out.data, out.size, 0 };
		write_packet(job, &second_half);
	}
	copy_packet(job, index);
}

/* Whether segmentation offload could have sent `next` in one packet with `first`. */
static bool can_coalesce(const struct input_packet *first, const struct input_packet *next)
{
	const struct captured_bytes *a = &first->ip.payload, *b = &next->ip.payload;

	return next->ip.protocol == IPPROTO_UDP &&
	       b->size >= UDP_HEADER_SIZE + DATAGRAM_PREFIX_SIZE && b->size <= a->size &&
	       memcmp(a->data, b->data, 4) == 0 &&
	       memcmp(a->data + UDP_HEADER_SIZE, b->data + UDP_HEADER_SIZE, DATAGRAM_PREFIX_SIZE) ==
		       0;
}

static void coalesce_datagrams(struct rewrite_job *job, size_t index)
{
	struct input_packet merged = job->packets[index];
	size_t stride = merged.ip.payload.size,
	       end = MIN(index + MAX_COALESCED_DATAGRAMS, job->packet_count);
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	if (index < job->coalesced_count)
		return;
	writer_write_bytes(&out, merged.ip.payload.data, stride);
	for (index++; index < end && out.size + stride < MAX_IP_PAYLOAD_SIZE &&
		      job->packets[index - 1].ip.payload.size == stride &&
		      can_coalesce(&merged, &job->packets[index]);
	     index++) {
		struct captured_bytes next =
			captured_bytes_skip_prefix(job->packets[index].ip.payload, UDP_HEADER_SIZE);
		struct writer length = writer_create(out.data + 4, 2);

		writer_write_bytes(&out, next.data, next.size);
		writer_write_u16(&length, (uint16_t)out.size);
	}
	job->coalesced_count = index;
	merged.ip.payload = (struct captured_bytes){ out.data, out.size, 0 };
	write_packet(job, &merged);
}

static void skip_initial_packets(struct rewrite_job *job, size_t index)
{
	if (index >= job->packet_count * job->parameter / 100)
		copy_packet(job, index);
}

/* Drops one in NUMBER of the large packets. */
static void drop_random_packet(struct rewrite_job *job, size_t index)
{
	struct random random = { index };

	if (job->packets[index].ip.payload.size < 1000 ||
	    random_get_below(&random, job->parameter) > 0)
		copy_packet(job, index);
}

static uint16_t get_tunnel_port(const struct rewrite_job *job)
{
	if (is_transform(job, "vxlan"))
		return 4789;
	return is_transform(job, "vxlan-gpe") ? 4790 : 6081;
}

static void encapsulate_packet(struct rewrite_job *job, size_t index)
{
	const struct transform *transform = job->transform;
	const struct input_packet *inner = &job->packets[index];
	struct input_packet outer = { inner->time,
				      { capture_builder_make_address(101, 0),
					capture_builder_make_address(102, 0),
					.protocol = transform->tunnel_protocol } };
	DECLARE_WRITER(out, MAX_PACKET_SIZE);

	if (transform->tunnel_protocol == IPPROTO_UDP) {
		writer_write_u16(&out, 50000);
		writer_write_u16(&out, get_tunnel_port(job));
		writer_write_u16(&out, (uint16_t)(UDP_HEADER_SIZE + transform->tunnel_header_size +
						  sizeof(struct ip) + inner->ip.payload.size));
		writer_write_u16(&out, 0);
	}
	writer_write_bytes(&out, transform->tunnel_header, transform->tunnel_header_size);
	capture_builder_write_ipv4(&out, &inner->ip, inner->ip.payload.size);
	writer_write_bytes(&out, inner->ip.payload.data, inner->ip.payload.size);
	outer.ip.payload = (struct captured_bytes){ out.data, out.size, 0 };
	write_packet(job, &outer);
}

/* HEADER expands to the bytes of a header, and then its size. */
#define HEADER(...) { __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ })
#define LINK(type, ...) .link_type = type, HEADER(__VA_ARGS__)
#define ETHERNET .link_type = DLT_EN10MB, { [12] = 8 }, ETHERNET_HEADER_SIZE
#define TUNNEL(protocol, ...) encapsulate_packet, ETHERNET, protocol, HEADER(__VA_ARGS__)
#define LLC_SNAP 0xaa, 0xaa, 3, 0, 0, 0, 8, 0

static const struct transform transforms[] = {
	{ "vlan", copy_packet, .link_type = DLT_EN10MB, { [12] = 0x81, 0, 0, 5, 8 }, 18 },
	{ "qinq",
	  copy_packet,
	  .link_type = DLT_EN10MB,
	  { [12] = 0x88, 0xa8, 0, 5, 0x81, 0, 0, 6, 8 },
	  22 },
	{ "sll", copy_packet, .link_type = DLT_LINUX_SLL, { [3] = 1, [14] = 8 }, 16 },
	{ "sll2", copy_packet, .link_type = DLT_LINUX_SLL2, { 8, [9] = 1 }, 20 },
	{ "raw", copy_packet, .link_type = DLT_RAW, { 0 }, 0 },
	{ "null", copy_packet, .link_type = DLT_NULL, { 2 }, 4 },
	{ "loop", copy_packet, .link_type = DLT_LOOP, { [3] = 2 }, 4 },
	{ "ethernet", copy_packet, ETHERNET },
	{ "ppp", copy_packet, LINK(DLT_PPP, 0xff, 3, 0, 0x21) },
	{ "ppp-compressed", copy_packet, LINK(DLT_PPP, 0x21) },
	{ "ppp-serial", copy_packet, LINK(DLT_PPP_SERIAL, 0xff, 3, 0, 0x21) },
	{ "ppp-cisco", copy_packet, LINK(DLT_PPP_SERIAL, 0x0f, 0, 8, 0) },
	{ "pppd", copy_packet, LINK(DLT_PPP_PPPD, 1, 3, 0, 0x21) },
	{ "ppp-direction", copy_packet, LINK(DLT_PPP_WITH_DIR, 1, 0xff, 3, 0, 0x21) },
	{ "pppoe", copy_packet, LINK(DLT_PPP_ETHER, 0x11, 0, 0, 1, [7] = 0x21) },
	{ "pppoe-ethernet", copy_packet,
	  LINK(DLT_EN10MB, [12] = 0x88, 0x64, 0x11, 0, 0, 1, [21] = 0x21) },
	{ "cisco-hdlc", copy_packet, LINK(DLT_C_HDLC, 0x0f, 0, 8, 0) },
	{ "mpls", copy_packet, LINK(DLT_EN10MB, [12] = 0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64) },
	{ "nflog", copy_packet,
	  LINK(DLT_NFLOG, 2, [4] = 8, 0, 1, 0, 8, [12] = 5, 0, 10, [22] = 9, 0) },
	{ "nflog-big-endian", copy_packet,
	  LINK(DLT_NFLOG, 2, [5] = 8, 0, 1, 8, [13] = 5, 0, 10, [23] = 9) },
	{ "pflog", copy_packet, LINK(DLT_PFLOG, 61, 2, [63] = 0) },
	{ "enc", copy_packet, LINK(DLT_ENC, 2, [11] = 0) },
	{ "wlan", copy_packet, LINK(DLT_IEEE802_11, 0x08, 0x01, [24] = LLC_SNAP) },
	{ "wlan-mesh", copy_packet, LINK(DLT_IEEE802_11, 0x88, 0x83, [36] = LLC_SNAP) },
	{ "wlan-encrypted", copy_packet, LINK(DLT_IEEE802_11, 0x08, 0x41, [24] = LLC_SNAP) },
	{ "radiotap", copy_packet,
	  LINK(DLT_IEEE802_11_RADIO, [2] = 9, 0, 2, [8] = 0x20, 0x88, 0x01, [37] = LLC_SNAP) },
	{ "usb", copy_packet, LINK(DLT_USB_LINUX, [47] = 0) },
	{ "vxlan", TUNNEL(IPPROTO_UDP, 0x08, [6] = 5, [20] = 8, 0) },
	{ "vxlan-gpe", TUNNEL(IPPROTO_UDP, 0x0c, [3] = 1, [6] = 5, 0) },
	{ "geneve", TUNNEL(IPPROTO_UDP, [2] = 0x65, 0x58, [6] = 5, [20] = 8, 0) },
	{ "geneve-options", TUNNEL(IPPROTO_UDP, 8, 0, 8, 0, [6] = 5, [11] = 7, [39] = 0) },
	{ "gre", TUNNEL(IPPROTO_GRE, 0xb0, 0, 8, 0, [15] = 0) },
	{ "gre-ethernet", TUNNEL(IPPROTO_GRE, 0x20, 0, 0x65, 0x58, [20] = 8, 0) },
	{ "erspan-1", TUNNEL(IPPROTO_GRE, 0, 0, 0x88, 0xbe, [16] = 8, 0) },
	{ "erspan-2", TUNNEL(IPPROTO_GRE, 0x10, 0, 0x88, 0xbe, [8] = 0x10, [28] = 8, 0) },
	{ "erspan-3", TUNNEL(IPPROTO_GRE, 0x10, 0, 0x22, 0xeb, [8] = 0x20, [19] = 1, [40] = 8, 0) },
	{ "ipip", encapsulate_packet, ETHERNET, IPPROTO_IPIP },
	{ "ipv6", copy_packet, .link_type = DLT_IPV6, { 0 }, 0 },
	{ "ipv6-fragments", fragment_packet, .link_type = DLT_IPV6, { 0 }, 0 },
	{ "fragments", fragment_packet, ETHERNET },
	{ "no-length", copy_packet, ETHERNET },
	{ "coalesce", coalesce_datagrams, ETHERNET },
	{ "twice", duplicate_packet, ETHERNET },
	{ "reorder", reorder_packet, ETHERNET },
	{ "retransmit", retransmit_segment, ETHERNET },
	{ "snap", copy_packet, ETHERNET },          /* to NUMBER bytes */
	{ "late", skip_initial_packets, ETHERNET }, /* by NUMBER per cent */
	{ "lose", drop_random_packet, ETHERNET },
};

static void read_packets(struct rewrite_job *job)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *in = pcap_open_offline("-", error);
	struct pcap_pkthdr *header;
	const uint8_t *data;
	struct ip_packet ip;

	if (!in)
		errx(EXIT_FAILURE, "%s", error);
	while (pcap_next_ex(in, &header, &data) == 1) {
		if (packet_decode_ip(link_layer_from_dlt(pcap_datalink(in)),
				     (struct captured_bytes){ data, header->caplen, 0 },
				     &ip) != PACKET_OK ||
		    ip.source.version != 4)
			continue;
		ip.payload.data = memcpy(memory_allocate_zeroed(ip.payload.size, 1),
					 ip.payload.data, ip.payload.size);
		if (powerof2(job->packet_count))
			job->packets = memory_reallocate(job->packets, 2 * job->packet_count + 1,
							 sizeof(struct input_packet));
		job->packets[job->packet_count++] = (struct input_packet){ header->ts, ip };
	}
	pcap_close(in);
}

int main(int argc, char **argv)
{
	struct rewrite_job job = { .parameter = argc > 2 ? strtoul(argv[2], nullptr, 10) : 0 };

	for (size_t i = 0; i < COUNT_OF(transforms) && argc > 1; i++)
		if (strcmp(transforms[i].name, argv[1]) == 0)
			job.transform = &transforms[i];
	if (!job.transform)
		errx(2, "usage: rewrite-capture TRANSFORM [NUMBER] <IN >OUT");

	pcap_t *pcap = pcap_open_dead(job.transform->link_type, MAX_PACKET_SIZE);

	read_packets(&job);
	job.dumper = memory_check_allocation(pcap_dump_open(pcap, "-"));
	for (size_t i = 0; i < job.packet_count; i++)
		job.transform->rewrite(&job, i);
	for (size_t i = 0; i < job.packet_count; i++)
		free((uint8_t *)job.packets[i].ip.payload.data);
	free(job.packets);
	pcap_dump_close(job.dumper);
	pcap_close(pcap);
	return EXIT_SUCCESS;
}
