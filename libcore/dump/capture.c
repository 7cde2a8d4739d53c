#include "dump/capture.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "dump/packet_filter.h"
#include "dump/pcapng.h"
#include "link/connection.h"

constexpr int RING_SIZE = 32 << 20;
constexpr int RING_TIMEOUT_MS = 20; /* the kernel batches packets for this long */
constexpr int MIN_RING_SLOT_SIZE = 64;
constexpr int MAX_PACKETS_PER_BATCH = 4096;

/* Of the supported link types, the only one whose value in a file is not its DLT_ value. */
constexpr uint16_t LINKTYPE_RAW = 101;

struct capture {
	struct capture_config config;
	const char *name; /* in messages */
	struct input input;
	FILE *stream;                /* a pcap or pcapng file */
	pcap_t *pcap;                /* an interface, or a pcap file, whose `stream` it owns */
	struct pcapng_reader pcapng; /* its `stream` is set for a pcapng file */
	struct packet_filter filter; /* its `expression` is set if there is one */
	struct link_type link_type;  /* of the last packet or interface description */
	enum link_layer layer;
	bool has_supported_layer; /* on any interface */
	uint64_t tick_ns;         /* the unit of `tv_usec` in libpcap's timestamps */
	uint64_t open_time_ns;
	struct dissector *dissector; /* nullptr before capture_dissect_input() */
	struct error *read_error;    /* from libpcap or the pcapng reader, without `name` */
	struct error *filter_error;
};

static uint64_t get_wall_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Consumes a reader's `error`, and returns one that says: truncated, invalid or unreadable. */
static struct error *classify_file_error(const struct capture *capture, struct error *error)
{
	uint64_t packet_count =
		capture->dissector ? capture->dissector->analysis.counts.packets : 0;
	struct error *result;

	if (ferror(capture->stream))
		result = error_copy(capture->input.error ? capture->input.error : error);
	else if (!feof(capture->stream))
		result = error_create(error->code,
				      "the file is invalid after %" PRIu64 " packets: %s",
				      packet_count, error->message);
	else if (capture->dissector)
		result = error_create(ERROR_INVALID, "the file is truncated inside packet %" PRIu64,
				      packet_count + 1);
	else
		result = error_create(ERROR_INVALID, "the file is truncated inside its header");
	free(error);
	return result;
}

static void set_link_type(struct capture *capture, struct link_type type)
{
	capture->link_type = type;
	capture->layer = link_layer_from_dlt(type.dlt);
	capture->has_supported_layer |= capture->layer != LAYER_UNSUPPORTED;
}

/* Fails if there are interfaces, and none of them has a supported link type. */
static struct error *check_link_type(const struct capture *capture)
{
	if (capture->has_supported_layer || capture->layer != LAYER_UNSUPPORTED)
		return nullptr;
	return error_create(ERROR_INVALID, "unsupported link type %s; capture with -i any",
			    pcap_datalink_val_to_description_or_dlt(capture->link_type.dlt));
}

static struct error *read_pcap_parameters(struct capture *capture)
{
	pcap_t *pcap = capture->pcap;
	bool is_big_endian = (BYTE_ORDER == BIG_ENDIAN) != (pcap_is_swapped(pcap) == 1);

	capture->tick_ns =
		pcap_get_tstamp_precision(pcap) == PCAP_TSTAMP_PRECISION_NANO ? 1 : MICROSECOND;
	set_link_type(capture, (struct link_type){ pcap_datalink(pcap), is_big_endian });
	return check_link_type(capture);
}

static struct error *open_interface(struct capture *capture)
{
	char message[PCAP_ERRBUF_SIZE] = "";
	pcap_t *pcap = capture->pcap = pcap_create(capture->name, message);
	int status = PCAP_ERROR;

	if (pcap) {
		pcap_set_promisc(pcap, true);
		pcap_set_timeout(pcap, RING_TIMEOUT_MS);
		pcap_set_buffer_size(pcap, RING_SIZE);
		pcap_set_tstamp_precision(pcap, PCAP_TSTAMP_PRECISION_NANO);
		status = pcap_activate(pcap);
	}
	if (status >= 0 && pcap_setnonblock(pcap, true, message) == 0) {
		capture->input.fd = pcap_get_selectable_fd(pcap);
		return read_pcap_parameters(capture);
	}
	if (status == PCAP_ERROR_PERM_DENIED)
		return error_create(ERROR_REFUSED,
				    "only root may capture (or use tcpdump -U -w - | vpipe-dump)");
	if (!message[0])
		strlcpy(message,
			status == PCAP_ERROR ? pcap_geterr(pcap) : pcap_statustostr(status),
			sizeof(message));
	return error_create(ERROR_SYSTEM, "cannot capture: %s", message);
}

static bool is_pcap_magic(uint32_t magic)
{
	/* Microsecond timestamps, nanosecond timestamps, and the patched Linux format. */
	static const uint32_t magics[] = { 0xa1b2c3d4, 0xa1b23c4d, 0xa1b2cd34 };

	for (size_t i = 0; i < COUNT_OF(magics); i++)
		if (magic == magics[i] || magic == __builtin_bswap32(magics[i]))
			return true;
	return false;
}

static struct error *read_pcapng_record(struct capture *capture, struct pcapng_record *record)
{
	struct error *error = pcapng_read_record(&capture->pcapng, record);

	if (record->type != PCAPNG_END) {
		int dlt = record->link_type == LINKTYPE_RAW ? DLT_RAW : record->link_type;

		set_link_type(capture, (struct link_type){ dlt, record->is_big_endian });
	}
	return error ? classify_file_error(capture, error) : nullptr;
}

static struct error *open_file(struct capture *capture)
{
	struct input *input = &capture->input;
	const uint8_t *prefix;

	/* O_NONBLOCK moves the wait for a FIFO's writer to poll(), which a signal can end. */
	if (strcmp(capture->config.path, "-") == 0)
		capture->name = "stdin";
	else
		input->fd = open(capture->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (input->fd < 0)
		return error_create(ERROR_SYSTEM, "%s", strerror(errno));

	size_t size = input_peek_bytes(input, &prefix);
	struct reader in = reader_create(prefix, size);
	uint32_t magic = reader_read_u32(&in);

	if (input->error || (magic != PCAPNG_MAGIC && !is_pcap_magic(magic)))
		return error_copy(input->error);
	capture->stream = input_open_stream(input);
	if (magic == PCAPNG_MAGIC) {
		/* Read the first interface, so that an invalid filter fails before any output. */
		capture->pcapng.stream = capture->stream;
		return read_pcapng_record(capture, &(struct pcapng_record){});
	}

	char message[PCAP_ERRBUF_SIZE];

	capture->pcap = pcap_fopen_offline_with_tstamp_precision(
		capture->stream, PCAP_TSTAMP_PRECISION_NANO, message);
	if (!capture->pcap)
		return classify_file_error(capture, error_create(ERROR_INVALID, "%s", message));
	return read_pcap_parameters(capture);
}

static void log_statistics(struct input *input)
{
	static const struct analysis empty_analysis;
	const struct capture *capture = CONTAINER_OF(input, struct capture, input);
	const struct analysis *analysis =
		capture->dissector ? &capture->dissector->analysis : &empty_analysis;

	log_error(capture->config.log,
		  "%s so far: packets %" PRIu64 ", frames %" PRIu64 ", pipes %" PRIu64,
		  capture->name, analysis->counts.packets, analysis->counts.frames,
		  analysis->flow_map.count + analysis->counts.evicted_pipes);
}

struct capture *capture_open(const struct capture_config *config, struct error **error)
{
	struct capture *capture = NEW(struct capture);

	capture->config = *config;
	capture->name = config->interface ? config->interface : config->path;
	capture->input = (struct input){ STDIN_FILENO, config->signals, log_statistics,
					 .output = config->output };
	capture->open_time_ns = get_wall_clock_ns();
	*error = config->interface ? open_interface(capture) : open_file(capture);
	if (!*error)
		return capture;
	*error = error_add_prefix(*error, "%s", capture->name);
	capture_close(capture);
	return nullptr;
}

void capture_close(struct capture *capture)
{
	if (capture->pcap)
		pcap_close(capture->pcap);
	else if (capture->stream)
		fclose(capture->stream);
	pcapng_clear_reader(&capture->pcapng);
	packet_filter_clear(&capture->filter);
	input_clear(&capture->input);
	if (!capture->config.interface && capture->input.fd > STDIN_FILENO)
		close(capture->input.fd);
	free(capture);
}

bool capture_is_raw(const struct capture *capture)
{
	return !capture->pcap && !capture->stream;
}

struct error *capture_set_filter(struct capture *capture, const char *expression)
{
	if (capture_is_raw(capture))
		return error_create(ERROR_INVALID,
				    "%s: filter \"%s\" requires pcap or pcapng input",
				    capture->name, expression);
	capture->filter.expression = expression;
	if (capture->config.interface)
		return packet_filter_attach(&capture->filter, capture->pcap);
	return packet_filter_compile(&capture->filter, capture->link_type);
}

static void dissect_packet(struct capture *capture, uint64_t time_ns, struct captured_bytes bytes)
{
	if (packet_filter_match(&capture->filter, capture->link_type, bytes,
				&capture->filter_error))
		dissector_handle_packet(capture->dissector, capture->layer, time_ns, bytes);
}

/* Returns false on error, at end of file, or if no packet is waiting on an interface. */
static bool dissect_pcap_packet(struct capture *capture)
{
	struct pcap_pkthdr *header;
	const uint8_t *data;
	int status = pcap_next_ex(capture->pcap, &header, &data);

	if (status > 0) {
		uint64_t time_ns = (uint64_t)header->ts.tv_sec * SECOND +
				   (uint64_t)header->ts.tv_usec * capture->tick_ns;
		size_t size = header->caplen, missing_size = header->len - MIN(size, header->len);

		dissect_packet(capture, time_ns,
			       (struct captured_bytes){ data, size, missing_size });
		return true;
	}
	/* On a non-blocking NFLOG interface, libpcap reports an empty queue as an error. */
	if (status != PCAP_ERROR ||
	    (!capture->stream && capture->layer == LAYER_NFLOG && errno == EAGAIN))
		return false;

	struct error *error = error_create(ERROR_SYSTEM, "%s", pcap_geterr(capture->pcap));

	capture->read_error = capture->stream ? classify_file_error(capture, error) : error;
	return false;
}

/* Returns false on error, or at end of file. */
static bool dissect_pcapng_record(struct capture *capture)
{
	struct pcapng_record record;

	capture->read_error = read_pcapng_record(capture, &record);
	if (record.type == PCAPNG_PACKET)
		dissect_packet(capture, record.time_ns, record.bytes);
	return record.type != PCAPNG_END;
}

static bool should_continue(const struct capture *capture)
{
	return !capture->read_error && !capture->filter_error &&
	       !analysis_is_at_frame_limit(&capture->dissector->analysis);
}

/* Returns true if it has read `packet_count` packets, so that more may be ready. */
static bool dissect_batch(struct capture *capture, int packet_count)
{
	while (packet_count > 0 && should_continue(capture) &&
	       (capture->pcap ? dissect_pcap_packet(capture) : dissect_pcapng_record(capture)))
		packet_count--;
	return packet_count == 0;
}

/* Removing an interface causes no poll() event, so libpcap requires a timeout while it is down. */
static int get_poll_timeout_ms(pcap_t *pcap)
{
	const struct timeval *timeout = pcap_get_required_select_timeout(pcap);

	return timeout ? (int)(timeout->tv_sec * 1000 + howmany(timeout->tv_usec, 1000))
		       : INPUT_NO_TIMEOUT;
}

static struct error *read_interface(struct capture *capture)
{
	struct pcap_stat statistics;

	log_notice(capture->config.log, "listening on %s", capture->name);
	while (should_continue(capture) &&
	       input_wait_readable(&capture->input, get_poll_timeout_ms(capture->pcap)))
		dissect_batch(capture, MAX_PACKETS_PER_BATCH);
	if (capture->input.is_stopped) {
		/* Wait until the kernel delivers its last batch. */
		poll(nullptr, 0, 3 * RING_TIMEOUT_MS);
		dissect_batch(capture, RING_SIZE / MIN_RING_SLOT_SIZE);
	}
	if (pcap_stats(capture->pcap, &statistics) == 0 && statistics.ps_drop > 0)
		log_notice(capture->config.log,
			   "%s: the kernel dropped %u packets (capture buffer full)", capture->name,
			   statistics.ps_drop);
	return capture->read_error;
}

static struct error *read_packet_file(struct capture *capture)
{
	struct input *input = &capture->input;

	while (dissect_batch(capture, MAX_PACKETS_PER_BATCH) && should_continue(capture) &&
	       (!input->is_file || input_wait_readable(input, INPUT_NO_TIMEOUT)))
		continue;
	if (capture->read_error && !input->is_stopped)
		return capture->read_error;
	free(capture->read_error); /* a stop may truncate the last packet */
	return check_link_type(capture);
}

static void read_raw_stream(struct capture *capture)
{
	struct dissector *dissector = capture->dissector;
	uint8_t buffer[INPUT_READ_SIZE];
	size_t size;

	while (should_continue(capture) &&
	       (dissector->analysis.counts.frames > 0 ||
		dissector->raw_conversation.streams[0].byte_count <= MAX_PREAMBLE_BYTES) &&
	       (size = input_read_bytes(&capture->input, buffer, sizeof(buffer))) > 0)
		dissector_handle_raw_bytes(dissector, buffer, size);
}

struct error *capture_dissect_input(struct capture *capture, struct dissector *dissector)
{
	const struct input *input = &capture->input;
	struct error *error = nullptr;

	capture->dissector = dissector;
	if (capture_is_raw(capture))
		read_raw_stream(capture);
	else
		error = capture->stream ? read_packet_file(capture) : read_interface(capture);

	/* If packets were captured after the open, the idle time since the last one counts too. */
	bool is_live = dissector->analysis.now_ns >= capture->open_time_ns;

	dissector_end_capture(dissector, is_live ? get_wall_clock_ns() : 0);
	fflush(capture->config.output);
	if (!capture_is_raw(capture))
		dissector_log_warnings(dissector, capture->config.log, capture->name);
	else if (input->error)
		error = error_copy(input->error);
	else if (!input->is_stopped && should_continue(capture))
		error = dissector_check_raw_stream(dissector);
	if (!error && input->is_file && input->is_stopped && !ferror(capture->config.output))
		error = error_create(ERROR_INTERRUPTED, "interrupted before end of file");
	error_keep_first(&capture->filter_error, error_add_prefix(error, "%s", capture->name));
	return capture->filter_error;
}
