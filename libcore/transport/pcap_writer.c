#include "transport/pcap_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "group/datagram_crypto.h"
#include "os/async_writer.h"
#include "os/descriptor.h"

/* The file format is written here, so that only vpipe-dump has to load libpcap. */
constexpr uint32_t PCAP_NANOSECOND_MAGIC = 0xa1b23c4d;
constexpr uint32_t PCAP_SNAP_LENGTH = 1 << 18;
constexpr uint32_t PCAP_RAW_IP = 101;

constexpr size_t IPV4_HEADER_SIZE = 20;
constexpr size_t IPV6_HEADER_SIZE = 40;
constexpr size_t TCP_HEADER_SIZE = 20;
constexpr size_t UDP_HEADER_SIZE = 8;
constexpr size_t MAX_HEADERS_SIZE = 128;
constexpr size_t MAX_SEGMENT_SIZE = 65000;
constexpr uint8_t HOP_LIMIT = 64;

constexpr size_t FILE_HEADER_SIZE = 24;

struct pcap_writer {
	struct tap tap;
	struct log *log;
	struct keyring *keyring; /* nullptr without a key */
	uint32_t connection_count;
	/* Submitted after every record, so that the trace of a stalled program is complete. */
	struct async_writer *output;
	struct async_writer_config output_config;
	uint8_t file_header[FILE_HEADER_SIZE];
};

static void write_record_header(struct writer *writer, size_t packet_size)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	writer_write_u32(writer, (uint32_t)now.tv_sec);
	writer_write_u32(writer, (uint32_t)now.tv_nsec);
	writer_write_u32(writer, (uint32_t)packet_size);
	writer_write_u32(writer, (uint32_t)packet_size);
}

/* Checksums stay 0, as they may in a capture with checksum offload. */
static void write_ipv4_header(struct writer *writer, uint32_t source, uint32_t destination,
			      uint8_t protocol, size_t size)
{
	write_record_header(writer, IPV4_HEADER_SIZE + size);
	writer_write_u8(writer, 4 << 4 | IPV4_HEADER_SIZE / sizeof(uint32_t));
	writer_write_u8(writer, 0); /* type of service */
	writer_write_u16(writer, (uint16_t)(IPV4_HEADER_SIZE + size));
	writer_write_u32(writer, 0); /* not a fragment */
	writer_write_u8(writer, HOP_LIMIT);
	writer_write_u8(writer, protocol);
	writer_write_u16(writer, 0);
	writer_write_u32(writer, source);
	writer_write_u32(writer, destination);
}

static void write_tcp_header(struct pcap_writer *pcap, struct tap_connection *connection,
			     enum tap_direction direction, uint8_t flags, size_t size)
{
	uint8_t buffer[MAX_HEADERS_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	write_ipv4_header(&writer, direction == TAP_OUT ? TRACE_LOCAL_IP : TRACE_PEER_IP,
			  direction == TAP_OUT ? TRACE_PEER_IP : TRACE_LOCAL_IP, IPPROTO_TCP,
			  TCP_HEADER_SIZE + size);
	writer_write_u16(&writer, (uint16_t)connection->number);
	writer_write_u16(&writer, (uint16_t)connection->number);
	writer_write_u32(&writer, connection->offsets[direction] - (flags == TH_SYN));
	writer_write_u32(&writer, 0); /* the acknowledgment number is unknown here */
	writer_write_u8(&writer, TCP_HEADER_SIZE / sizeof(uint32_t) << 4);
	writer_write_u8(&writer, flags);
	writer_write_u16(&writer, UINT16_MAX); /* window */
	writer_write_u32(&writer, 0);          /* checksum and urgent pointer */
	async_writer_append(pcap->output, writer.data, writer.size);
	connection->offsets[direction] += (uint32_t)size;
}

static void record_frame(struct tap *tap, struct tap_connection *connection,
			 enum tap_direction direction, struct iovec parts[TAP_IOVEC_COUNT])
{
	struct pcap_writer *pcap = CONTAINER_OF(tap, struct pcap_writer, tap);
	size_t remaining_bytes = parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
	size_t segment_bytes = 0; /* that the current TCP segment still lacks */

	/* The unique initial sequence number distinguishes connections after the ports wrap. */
	if (connection->number == 0) {
		connection->number = connection->offsets[TAP_OUT] = ++pcap->connection_count;
		write_tcp_header(pcap, connection, TAP_OUT, TH_SYN, 0);
	}
	for (size_t i = 0; i < TAP_IOVEC_COUNT; i++) {
		for (size_t offset = 0, size; offset < parts[i].iov_len; offset += size) {
			if (segment_bytes == 0) {
				segment_bytes = MIN(remaining_bytes, MAX_SEGMENT_SIZE);
				write_tcp_header(pcap, connection, direction, TH_PUSH,
						 segment_bytes);
			}
			size = MIN(segment_bytes, parts[i].iov_len - offset);
			async_writer_append(pcap->output,
					    (const uint8_t *)parts[i].iov_base + offset, size);
			segment_bytes -= size;
			remaining_bytes -= size;
		}
	}
	async_writer_submit(pcap->output);
}

static void record_close(struct tap *tap, struct tap_connection *connection)
{
	struct pcap_writer *pcap = CONTAINER_OF(tap, struct pcap_writer, tap);

	write_tcp_header(pcap, connection, TAP_OUT, TH_RST, 0);
	async_writer_submit(pcap->output);
}

static void write_udp_headers(struct writer *writer, const union udp_address *source,
			      const union udp_address *destination, size_t size)
{
	if (destination->any.sa_family == AF_INET6) {
		write_record_header(writer, IPV6_HEADER_SIZE + size);
		writer_write_u32(writer, UINT32_C(6) << 28);
		writer_write_u16(writer, (uint16_t)size);
		writer_write_u8(writer, IPPROTO_UDP);
		writer_write_u8(writer, HOP_LIMIT);
		writer_write_bytes(writer, source->v6.sin6_addr.s6_addr, sizeof(struct in6_addr));
		writer_write_bytes(writer, destination->v6.sin6_addr.s6_addr,
				   sizeof(struct in6_addr));
	} else {
		write_ipv4_header(writer, ntohl(source->v4.sin_addr.s_addr),
				  ntohl(destination->v4.sin_addr.s_addr), IPPROTO_UDP, size);
	}
	/* Both families have the port at one offset. */
	writer_write_u16(writer, ntohs(source->v4.sin_port));
	writer_write_u16(writer, ntohs(destination->v4.sin_port));
	writer_write_u16(writer, (uint16_t)size);
	writer_write_u16(writer, 0);
}

/* Writes an encrypted datagram as it would be without a key. Returns false if decryption fails. */
static bool write_decrypted_datagram(struct writer *writer, struct keyring *keyring,
				     const uint8_t *data, size_t size)
{
	struct datagram_header envelope;
	struct reader body;

	if (!keyring || datagram_decode_envelope(data, size, &envelope, &body) != DECODE_OK ||
	    !envelope.is_encrypted ||
	    !keyring_decrypt_datagram(keyring, &envelope, data, size, &body))
		return false;
	envelope.is_encrypted = false;
	datagram_encode_header(writer, &envelope);
	writer_write_bytes(writer, body.cursor, body.remaining_bytes);
	datagram_append_checksum(writer);
	return true;
}

void pcap_writer_write_datagram(struct pcap_writer *pcap, const union udp_address *source,
				const union udp_address *destination, const uint8_t *data,
				size_t size)
{
	uint8_t buffer[MAX_HEADERS_SIZE], plaintext_buffer[MAX_DATAGRAM_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct writer plaintext = writer_create(plaintext_buffer, sizeof(plaintext_buffer));

	if (write_decrypted_datagram(&plaintext, pcap->keyring, data, size)) {
		data = plaintext.data;
		size = plaintext.size;
	}
	write_udp_headers(&writer, source, destination, UDP_HEADER_SIZE + size);
	async_writer_append(pcap->output, writer.data, writer.size);
	async_writer_append(pcap->output, data, size);
	async_writer_submit(pcap->output);
}

static int open_trace_file(const char *path)
{
	return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, S_IRUSR | S_IWUSR);
}

/* Returns 0 or an errno value: EAGAIN if another process has locked the file. */
static int claim_trace_file(const char *, int fd)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return errno;
	if (!S_ISREG(status.st_mode))
		return 0;
	if (!descriptor_try_lock(fd))
		return EAGAIN;
	/* open() leaves the mode of an existing file unchanged. */
	return fchmod(fd, S_IRUSR | S_IWUSR) < 0 || ftruncate(fd, 0) < 0 ? errno : 0;
}

static int open_next_file(const char *path)
{
	int fd = open_trace_file(path);

	if (fd < 0)
		return fd;
	errno = claim_trace_file(path, fd);
	return errno ? descriptor_close_on_error(fd) : fd;
}

static void log_failure(struct async_writer_config *config, enum async_writer_failure failure,
			int error_number)
{
	static const char *const descriptions[] = {
		[ASYNC_CLAIM_FAILED] = "cannot write the trace",
		[ASYNC_WRITE_FAILED] = "trace stopped by a write error",
		[ASYNC_REOPEN_FAILED] = "cannot reopen the trace, so the old file stays in use",
	};
	struct log *log = CONTAINER_OF(config, struct pcap_writer, output_config)->log;

	if (failure == ASYNC_CLAIM_FAILED && error_number == EAGAIN)
		log_notice(log, "another process is writing the trace %s; leaving it to that one",
			   config->path);
	else
		log_error(log, "%s: %s: %s", config->path, descriptions[failure],
			  strerror(error_number));
}

static void encode_file_header(uint8_t header[FILE_HEADER_SIZE])
{
	struct writer writer = writer_create(header, FILE_HEADER_SIZE);

	writer_write_u32(&writer, PCAP_NANOSECOND_MAGIC);
	writer_write_u16(&writer, 2); /* version 2.4 */
	writer_write_u16(&writer, 4);
	writer_write_u64(&writer, 0); /* reserved */
	writer_write_u32(&writer, PCAP_SNAP_LENGTH);
	writer_write_u32(&writer, PCAP_RAW_IP);
}

struct pcap_writer *pcap_writer_open(struct event_loop *loop, const char *path,
				     const struct key *key, struct log *log, struct error **error)
{
	int fd = open_trace_file(path);

	if (fd < 0) {
		*error = error_create_from_errno(errno, "cannot write the trace %s", path);
		return nullptr;
	}
	struct pcap_writer *pcap = NEW(struct pcap_writer);

	*pcap = (struct pcap_writer){ .tap = { record_frame, record_close },
				      .log = log,
				      .keyring = key ? keyring_create(key) : nullptr,
				      .output_config = {
					      .path = path,
					      .header = { pcap->file_header, FILE_HEADER_SIZE },
					      .open_file = open_next_file,
					      .claim_file = claim_trace_file,
					      .handle_failure = log_failure } };
	encode_file_header(pcap->file_header);
	pcap->output = async_writer_create(loop, &pcap->output_config, fd);
	return pcap;
}

void pcap_writer_start(struct pcap_writer *pcap)
{
	if (pcap)
		async_writer_start(pcap->output);
}

void pcap_writer_reopen(struct pcap_writer *pcap)
{
	if (pcap)
		async_writer_reopen(pcap->output);
}

void pcap_writer_close(struct pcap_writer *pcap)
{
	if (!pcap)
		return;
	async_writer_close(pcap->output);
	keyring_destroy(pcap->keyring);
	free(pcap);
}

struct tap *pcap_writer_get_tap(struct pcap_writer *pcap)
{
	return pcap ? &pcap->tap : nullptr;
}
