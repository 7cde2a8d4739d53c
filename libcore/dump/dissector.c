#include "dump/dissector.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "dump/extractor.h"
#include "dump/tunnel.h"

/* Data that is evicted for lack of memory is missing from a file, so --extract buffers far more. */
constexpr uint64_t EXTRACT_BUFFER_SIZE = 512 * MIB;

void dissector_init(struct dissector *dissector, const struct dissector_config *config)
{
	struct analysis *analysis = &dissector->analysis;

	analysis_init(analysis, config);
	ip_reassembly_init(&dissector->ip_reassembly);
	link_tracker_init(&dissector->link_tracker, analysis);
	tcp_table_init(&dissector->tcp_table, &dissector->link_tracker);
	conversation_init(&dissector->raw_conversation, &dissector->link_tracker, nullptr);
	group_tracker_init(&dissector->group_tracker, analysis);

	if (config->extractor) {
		dissector->group_tracker.shared.block_pool.budget.max_bytes = EXTRACT_BUFFER_SIZE;
		dissector->tcp_table.frame_budget.max_bytes = EXTRACT_BUFFER_SIZE;
	}
}

/* Reassembles `packet`, removes its tunnels, and dispatches the innermost segment or datagram. */
static enum packet_result dissect_ip(struct dissector *dissector, struct ip_packet packet)
{
	struct analysis *analysis = &dissector->analysis;
	bool has_udp = false;

	for (unsigned depth = 0; depth <= MAX_TUNNEL_DEPTH; depth++) {
		struct transport_segment segment;
		struct ip_packet inner;

		if (packet.is_fragment && !ip_reassembly_add_fragment(&dissector->ip_reassembly,
								      &packet, analysis->now_ns))
			return PACKET_OK;

		enum packet_result result = packet_decode_segment(&packet, &segment);

		if (result == PACKET_OTHER_PROTOCOL) {
			result = tunnel_decode_ip(&packet, &inner);
		} else if (result == PACKET_OK && packet.protocol == IPPROTO_TCP) {
			analysis->counts.tcp_segments++;
			tcp_table_handle_segment(&dissector->tcp_table, &segment);
			return PACKET_OK;
		} else if (result == PACKET_OK) {
			/* Once per packet, as in tshark. */
			analysis->counts.udp_datagrams += !has_udp;
			has_udp = true;
			if (!tunnel_decode_udp(segment.payload, &inner)) {
				group_tracker_handle_packet(&dissector->group_tracker, &segment);
				return PACKET_OK;
			}
		}
		if (result != PACKET_OK)
			return result;
		packet = inner;
	}
	return PACKET_UNDECODABLE;
}

void dissector_handle_packet(struct dissector *dissector, enum link_layer layer, uint64_t time_ns,
			     struct captured_bytes bytes)
{
	struct analysis_counts *counts = &dissector->analysis.counts;
	struct ip_packet packet;
	enum packet_result result = packet_decode_ip(layer, bytes, &packet);

	analysis_set_time(&dissector->analysis, time_ns);
	if (result == PACKET_OK)
		result = dissect_ip(dissector, packet);
	counts->packets++;
	counts->truncated_packets += bytes.missing_size > 0;
	counts->invalid_packets += result == PACKET_INVALID;
	counts->undecodable_packets += result == PACKET_UNDECODABLE;
}

void dissector_handle_raw_bytes(struct dissector *dissector, const uint8_t *data, size_t size)
{
	dissector->analysis.is_raw = true;
	tcp_stream_add_bytes(&dissector->raw_conversation.streams[0],
			     (struct captured_bytes){ data, size, 0 });
}

static void report_undecoded_pipes(const struct analysis_counts *counts,
				   struct extractor *extractor)
{
	if (counts->uncaptured_pipes > 0)
		extractor_report_missing(extractor,
					 "pipes whose frames are all missing from the capture");
	if (counts->tls_streams > 0)
		extractor_report_missing(extractor, "the pipes of a keyed link (use --trace)");
	if (counts->undecrypted_records > 0)
		extractor_report_missing(extractor, "the pipes of an encrypted stream (use --key)");
	if (counts->undecrypted_datagrams > 0)
		extractor_report_missing(extractor, "the pipes of a keyed group (use --key)");
}

void dissector_end_capture(struct dissector *dissector, uint64_t end_ns)
{
	struct analysis *analysis = &dissector->analysis;

	ip_reassembly_clear(&dissector->ip_reassembly);
	analysis->counts.incomplete_packets = dissector->ip_reassembly.dropped_count;
	tcp_table_clear(&dissector->tcp_table);
	if (!analysis_is_at_frame_limit(analysis))
		conversation_handle_close(&dissector->raw_conversation);
	conversation_clear(&dissector->raw_conversation);
	analysis->now_ns = MAX(analysis->now_ns, end_ns);
	link_tracker_end_capture(&dissector->link_tracker);
	group_tracker_end_capture(&dissector->group_tracker);
	if (analysis->config.extractor)
		report_undecoded_pipes(&analysis->counts, analysis->config.extractor);
}

static const char *describe_raw_stream_error(const struct dissector *dissector)
{
	const struct analysis_counts *counts = &dissector->analysis.counts;
	const struct tcp_stream *stream = &dissector->raw_conversation.streams[0];

	if (stream->byte_count == 0)
		return "the input is empty";
	if (counts->frames == 0)
		return "the input is not pcap, pcapng or a saved stream (gzip is the only "
		       "supported compression)";
	if (counts->unauthenticated_frames > 0)
		return "the stream has frames that are not encrypted, and there is a key from "
		       "--key or VPIPE_KEY_FILE (--no-key reads them without authentication)";
	if (counts->corrupt_frames > 0 || counts->unframed_bytes > 0)
		return "the stream is damaged";
	if (counts->misordered_records > 0)
		return "the stream is damaged: encrypted records are missing or out of order";
	if (counts->undecrypted_records > 0 && dissector->analysis.config.key)
		return "encrypted records failed authentication: wrong key (--key), or the stream "
		       "was altered";
	if (counts->truncated_frames > 0)
		return "the stream is truncated inside a frame";
	return stream->state == TCP_STREAM_ENDED || stream->state == TCP_STREAM_TLS
		       ? nullptr
		       : "the stream is truncated: no BYE frame";
}

struct error *dissector_check_raw_stream(const struct dissector *dissector)
{
	const char *message = describe_raw_stream_error(dissector);

	return message ? error_create(ERROR_INVALID, "%s", message) : nullptr;
}

void dissector_log_warnings(const struct dissector *dissector, struct log *log,
			    const char *capture_name)
{
	const struct analysis_counts *counts = &dissector->analysis.counts;
	const struct {
		uint64_t count;
		const char *text;
	} warnings[] = {
		{ counts->truncated_packets,
		  "packets truncated by the snap length (capture with -s 0)" },
		{ counts->invalid_packets, "packets with invalid headers" },
		{ counts->incomplete_packets, "packets that lack IP fragments" },
		{ counts->undecodable_packets,
		  "undecodable packets (unsupported link type, encrypted or aggregated 802.11, or "
		  "too many nested tunnels)" },
		{ counts->frames ? counts->tcp_holes : 0,
		  "gaps in TCP streams, where the capture missed packets (try tcpdump -B 65536)" },
		{ counts->uncaptured_pipes, "pipes whose frames are all missing from the capture" },
		{ counts->corrupt_frames, "damaged or invalid frames" },
		{ counts->undecrypted_datagrams,
		  "encrypted datagrams that need their group's --key" },
		{ counts->undecrypted_records,
		  "encrypted records that need their stream's --key and PREFACE" },
	};

	for (size_t i = 0; i < COUNT_OF(warnings); i++)
		if (warnings[i].count > 0)
			log_notice(log, "%s: %s: %" PRIu64, capture_name, warnings[i].text,
				   warnings[i].count);
}

void dissector_clear(struct dissector *dissector)
{
	link_tracker_clear(&dissector->link_tracker);
	group_tracker_clear(&dissector->group_tracker);
}
