/*
 * One byte stream of a link: framing in both directions, and the PREFACE and HELLO that are read
 * before it is known which link the connection belongs to.
 *
 * Like a pipe, it is a passive object with two sides. The I/O side moves bytes to and from the
 * transport. The owner, eventually a link, sends and receives frames. The side that detaches last
 * frees the connection.
 */
#pragma once

#include "base/byte_queue.h"
#include "base/log.h"
#include "base/scheduler.h"
#include "link/frame_batch.h"
#include "link/frame_cipher.h"
#include "link/scanner.h"
#include "link/tap.h"
#include "pipe/principal.h"

/* The limit on text, such as a login banner, before the first frame. */
constexpr uint32_t MAX_PREAMBLE_BYTES = 1 << 20;
/* Bulk data is batched up to this size for one write; an interactive frame waits behind it. */
constexpr size_t OUTPUT_BATCH_BYTES = 128 << 10;

/*
 * WAIT_PREFACE --PREFACE--> WAIT_IO --connection_continue_handshake()--> WAIT_HELLO
 * WAIT_HELLO --HELLO--> ESTABLISHED --connection_expect_next_link()--> WAIT_PREFACE
 *
 * An encrypted or concatenated one-way link skips WAIT_IO.
 */
enum connection_state {
	CONNECTION_WAIT_PREFACE,
	CONNECTION_WAIT_IO, /* the I/O side may start TLS, or hand the connection over */
	CONNECTION_WAIT_HELLO,
	CONNECTION_ESTABLISHED,
};

enum connection_error {
	CONNECTION_OK,
	CONNECTION_LOST,         /* transient: a new connection may succeed */
	CONNECTION_UNKNOWN_LINK, /* the peer does not have the link that was to be resumed */
	CONNECTION_REJECTED,     /* permanent: a retry would fail too */
};

enum connection_mode {
	CONNECTION_INITIATOR,
	CONNECTION_RESPONDER,
	CONNECTION_WRITE_ONLY, /* one-way */
	CONNECTION_READ_ONLY,  /* one-way, unless the peer's PREFACE is two-way */
};

struct connection_config {
	enum connection_mode mode;
	uint32_t tag;             /* random */
	const struct key *key;    /* or nullptr; it must outlive the connection */
	bool has_authorized_keys; /* as in struct preface; `key` is then nullptr */
	struct preface_salt salt; /* random, for CONNECTION_WRITE_ONLY with a key */
	struct id resume_link_id; /* as in struct preface */
	bool shares_stderr;       /* as in struct preface */
	bool is_subflow;          /* as in struct preface */
	struct log *log;
	struct tap *tap; /* nullptr without --trace */
};

struct connection {
	struct connection_config config;
	struct scanner scanner;
	struct byte_queue output;
	uint64_t written_bytes;   /* consumed from `output` so far */
	uint64_t unmetered_bytes; /* of output and its TLS overhead, not yet counted for --rate */
	uint64_t last_read_ns;    /* when input last made progress */
	uint64_t last_write_ns;   /* when `output` was last consumed, or became non-empty */
	bool is_paused;           /* backpressure: the I/O side must not read */
	bool is_owner_detached;   /* the I/O side flushes `output`, and closes */

	enum connection_state state;
	struct preface peer_preface;
	struct principal *principal; /* from connection_authenticate(), or nullptr */
	struct hello peer_hello;     /* with the name of `principal`, if there is one */
	struct codec_strings peer_strings;
	bool has_sent_hello;
	bool allows_batches; /* as in that HELLO */

	enum connection_error error;
	char *error_message;
	bool is_command_invalid; /* the --via command was not found, or had a usage error */
	char *eof_reason;        /* nullptr until the input has ended */

	/* Private. */
	struct task *io_task; /* nullptr once the I/O side has detached */
	struct task *owner;
	struct frame_cipher cipher; /* active from PREFACE to BYE of a keyed one-way link */
	struct frame_batch input_batch;
	struct frame_batch output_batch; /* empty whenever `output` is */
	size_t burst_frame_count; /* consecutive small frames since `output` was last empty */
	struct tap_connection tap_connection;
	size_t last_buffered_bytes; /* the lowest `scanner.buffered_bytes` since `last_read_ns` */
	char *first_unframed_text;
	uint64_t skipped_bytes;
	bool has_terminal_echo; /* in the text that was skipped during the handshake */
	bool is_concatenated;   /* a one-way link has ended earlier in this stream */
};

/* The I/O side. It reads into scanner_reserve_space(), and writes from `output`. */

/* Copies `config`, and queues the PREFACE unless the mode is CONNECTION_READ_ONLY. */
[[nodiscard]] struct connection *connection_create(const struct connection_config *config,
						   struct task *io_task);

/* Reports that `size` bytes were read into the scanner. */
void connection_commit_input(struct connection *connection, size_t size);

/* Adds the frames that are being batched to `output`. It must be called before each write. */
void connection_flush_batch(struct connection *connection);

/* Reports that the first `size` bytes of `output` were written. */
void connection_consume_output(struct connection *connection, size_t size);

/* Marks the end of input, caused by `reason`. Buffered frames are still delivered. */
void connection_set_eof(struct connection *connection, const char *reason);

/* Moves from CONNECTION_WAIT_IO to CONNECTION_WAIT_HELLO. */
void connection_continue_handshake(struct connection *connection);

/* Records whose key the peer has proved, before any decrypted input. Retains `principal`. */
void connection_authenticate(struct connection *connection, struct principal *principal);

/* In CONNECTION_WAIT_IO: removes and returns the input, PREFACE included, for a handover. */
[[nodiscard]] struct slice connection_export_input(struct connection *connection);

void connection_detach_io(struct connection *connection);

/* Either side. Sets `error` and `error_message`, unless an earlier call has set them. */
void connection_set_error(struct connection *connection, enum connection_error error,
			  const char *format, ...) PRINTF_LIKE(3, 4);

/* The owner's side. */

/* Makes `owner` the task that is woken by input, by written output and by errors. Wakes it. */
void connection_attach_owner(struct connection *connection, struct task *owner);

/* Before the peer's PREFACE has arrived, the result is what the local mode expects. */
bool connection_is_two_way(const struct connection *connection);

/* Whether `connection`, which may be nullptr, has the mode CONNECTION_WRITE_ONLY. */
bool connection_is_write_only(const struct connection *connection);

/* Processes the PREFACE and HELLO, as far as they have arrived. Returns the new state. */
enum connection_state connection_read_handshake(struct connection *connection);

/* Whether the local HELLO may be sent now, before the peer's. With a key, it waits for TLS. */
bool connection_can_send_hello_first(const struct connection *connection);

/*
 * Queues a frame whose payload is `fields` followed by `body`; either may be nullptr. The tag, the
 * length and the checksums of `header` are filled in.
 */
void connection_send_frame(struct connection *connection, struct frame_header header,
			   const struct writer *fields, const struct slice *body);

/* Sends REFUSE if there is a return path, and detaches. `flags` is 0 or FRAME_UNKNOWN_LINK. */
void connection_refuse_peer(struct connection *connection, uint8_t flags, const char *reason);

/* As scanner_next_frame(), once established. Sets `error` at a REFUSE and at the end of input. */
[[nodiscard]] enum scan_result connection_next_frame(struct connection *connection,
						     struct frame *frame);

/* Prepares for another link in the same stream, after the BYE of a one-way link. */
void connection_expect_next_link(struct connection *connection);

/* Whether the input ended after such a BYE, and before any part of another frame. */
bool connection_is_clean_eof(const struct connection *connection);

void connection_set_paused(struct connection *connection, bool is_paused);
void connection_detach_owner(struct connection *connection);

/* Detaches, and makes the I/O side close at once without flushing the output. */
void connection_drop(struct connection *connection);
