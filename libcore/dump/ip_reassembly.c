#include "dump/ip_reassembly.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t FRAGMENT_UNIT_SIZE = 8;
constexpr size_t MAX_IP_PAYLOAD_SIZE = 1 << 16;
constexpr size_t MAX_FRAGMENT_UNITS = MAX_IP_PAYLOAD_SIZE / FRAGMENT_UNIT_SIZE;

/* Linux's default ipfrag_time. After that, the id may belong to another packet. */
constexpr uint64_t REASSEMBLY_TIMEOUT_NS = 30 * SECOND;

struct fragment_key {
	struct ip_endpoint source, destination;
	uint32_t id;
	uint32_t protocol; /* 0 for IPv6, where only the first fragment has to name it */
};

struct partial_packet {
	struct lru_entry entry;
	struct fragment_key key;
	uint8_t protocol; /* from the fragment at offset 0 */
	uint64_t start_ns;
	size_t length;            /* 0 until the last fragment has arrived */
	size_t truncation_offset; /* of the first byte that the snap length omitted */
	size_t contiguous_units;  /* from offset 0 */
	bool has_unit[MAX_FRAGMENT_UNITS];
	uint8_t *payload; /* nullptr once the packet is complete */
};

static void destroy_partial(void *item)
{
	struct partial_packet *partial = item;

	if (partial->payload)
		CONTAINER_OF(partial->entry.map, struct ip_reassembly, partials)->dropped_count++;
	free(partial->payload);
	free(partial);
}

void ip_reassembly_init(struct ip_reassembly *reassembly)
{
	static const struct lru_map_type type = { LRU_MAP_KEY(struct partial_packet, key),
						  .destroy_item = destroy_partial,
						  .max_count = MAX_PARTIAL_PACKETS };

	*reassembly = (struct ip_reassembly){};
	lru_map_init(&reassembly->partials, &type);
}

void ip_reassembly_clear(struct ip_reassembly *reassembly)
{
	lru_map_clear(&reassembly->partials);
	free(reassembly->complete_payload);
}

static struct partial_packet *ensure_partial(struct ip_reassembly *reassembly,
					     const struct ip_packet *packet, uint64_t now_ns)
{
	struct fragment_key key = { packet->source, packet->destination, packet->id,
				    packet->source.version == 6 ? 0 : packet->protocol };
	struct partial_packet *partial = lru_map_find(&reassembly->partials, &key);

	if (partial && now_ns - partial->start_ns <= REASSEMBLY_TIMEOUT_NS)
		return partial;
	if (partial)
		lru_map_evict(&partial->entry);
	partial = NEW(struct partial_packet);
	partial->key = key;
	partial->start_ns = now_ns;
	partial->truncation_offset = MAX_IP_PAYLOAD_SIZE;
	partial->payload = memory_reallocate(nullptr, 1, MAX_IP_PAYLOAD_SIZE);
	lru_map_insert(&reassembly->partials, &partial->entry);
	return partial;
}

static void store_fragment(struct partial_packet *partial, const struct ip_packet *packet,
			   size_t end)
{
	size_t offset = packet->fragment_offset;

	memcpy(partial->payload + offset, packet->payload.data, packet->payload.size);
	if (packet->payload.missing_size > 0)
		partial->truncation_offset =
			MIN(partial->truncation_offset, offset + packet->payload.size);
	if (offset == 0)
		partial->protocol = packet->protocol;
	if (!packet->has_more_fragments)
		partial->length = end;
	for (size_t unit = offset / FRAGMENT_UNIT_SIZE; unit < howmany(end, FRAGMENT_UNIT_SIZE);
	     unit++)
		partial->has_unit[unit] = true;
	while (partial->contiguous_units < MAX_FRAGMENT_UNITS &&
	       partial->has_unit[partial->contiguous_units])
		partial->contiguous_units++;
}

bool ip_reassembly_add_fragment(struct ip_reassembly *reassembly, struct ip_packet *packet,
				uint64_t now_ns)
{
	size_t end = packet->fragment_offset + captured_bytes_get_length(&packet->payload);

	if (end > MAX_IP_PAYLOAD_SIZE ||
	    (packet->has_more_fragments && end % FRAGMENT_UNIT_SIZE != 0))
		return false;

	struct partial_packet *partial = ensure_partial(reassembly, packet, now_ns);

	/* A second last fragment could leave part of the first one's final unit uninitialised. */
	if (!packet->has_more_fragments && partial->length > 0)
		return false;
	store_fragment(partial, packet, end);
	if (partial->length == 0 ||
	    partial->contiguous_units * FRAGMENT_UNIT_SIZE < partial->length)
		return false;

	size_t size = MIN(partial->length, partial->truncation_offset);

	packet->protocol = partial->protocol;
	packet->is_fragment = false;
	packet->payload = (struct captured_bytes){ partial->payload, size, partial->length - size };

	free(reassembly->complete_payload);
	reassembly->complete_payload = partial->payload;
	partial->payload = nullptr;
	lru_map_evict(&partial->entry);
	return true;
}
