/* The codecs for the frames of a link: the header and each payload, as in vpipe-wire(5). */
#pragma once

#include "base/key.h"
#include "link/forwarding.h"
#include "pipe/chunk.h"
#include "pipe/codec.h"

constexpr uint8_t FRAME_VERSION = 1;
constexpr uint8_t FRAME_VERSION_ENCRYPTED = 2; /* only for a keyed one-way link */
constexpr uint32_t FRAME_MAGIC_SIZE = 3;
constexpr uint32_t FRAME_HEADER_SIZE = 36;
constexpr uint32_t FRAME_MAX_DATA_SIZE = 1 << 20; /* of the data in DATA, also when inflated */
constexpr uint32_t FRAME_MAX_FIELDS_SIZE = 2048;  /* of the fields that any encoder writes */
constexpr uint32_t FRAME_MAX_PAYLOAD_SIZE = FRAME_MAX_DATA_SIZE + FRAME_MAX_FIELDS_SIZE;

/* An outgoing payload is encoded fields followed by a body, which is not copied. */
constexpr struct writer FRAME_NO_FIELDS = {};
constexpr struct slice FRAME_NO_BODY = {};

/* Declares a writer `name`, with a buffer on the stack for the fields of one frame. */
#define FRAME_FIELDS(name)                                                                         \
	uint8_t name##_buffer[FRAME_MAX_FIELDS_SIZE];                                              \
	struct writer name = writer_create(name##_buffer, sizeof(name##_buffer))

extern const uint8_t frame_magic[FRAME_MAGIC_SIZE];

enum frame_type : uint8_t {
	/* Connection frames, which have no sequence number and are never retransmitted. */
	FRAME_PREFACE = 1,
	FRAME_HELLO = 2,
	FRAME_ACK = 3, /* `offset` is the number of sequenced frames received */
	FRAME_REFUSE = 4,
	FRAME_ENCRYPTED = 5, /* contains another frame: see link/frame_cipher.h */
	FRAME_BATCH = 6,     /* contains several small frames: see link/frame_batch.h */
	/* Link frames. */
	FRAME_BYE = 16,  /* `offset` is the number of pipes that its sender opened */
	FRAME_LOST = 17, /* NACK of the frames from number `offset`; payload: a 32-bit count */
	/* From the sender of a stream. */
	FRAME_OPEN = 32,  /* payload: codec_encode_info() */
	FRAME_START = 33, /* payload: nothing, or start_list_encode() */
	FRAME_DATA = 34,
	FRAME_END = 35,
	FRAME_ABORT = 36,
	FRAME_WANT = 37,
	FRAME_HOLE = 38,
	FRAME_SEEK = 39,
	FRAME_REWOUND = 40,
	FRAME_PREFIX = 41, /* payload: codec_encode_prefix(); empty if the source is unreadable */
	FRAME_SETTLE = 42,
	/* From its receiver. */
	FRAME_CREDIT = 48,
	FRAME_ANSWER = 49, /* payload: one or more of codec_encode_response() */
	FRAME_CLOSE = 50,
	FRAME_DEMAND = 51, /* with FRAME_REWIND, `offset` is a position in the pipe */
};

enum frame_flag : uint8_t {
	FRAME_IGNORABLE = 0x80,    /* a reader that does not know the type skips the frame */
	FRAME_ACK_NOW = 0x40,      /* requests an ACK */
	FRAME_DEFLATED = 0x01,     /* DATA */
	FRAME_MESSAGES = 0x02,     /* DATA of a message pipe */
	FRAME_MORE = 0x04,         /* DATA: the source had more ready; for vpipe-dump */
	FRAME_PACED = 0x08,        /* DATA: the sender is limited by its --rate; diagnostic */
	FRAME_UNKNOWN_LINK = 0x01, /* REFUSE: the link to resume does not exist */
	FRAME_STARTED = 0x01,      /* OPEN: no START will follow */
	FRAME_REOPENED = 0x02,     /* OPEN: the pipe was open before the receiver restarted */
	FRAME_CONTINUED = 0x04,    /* OPEN: and some of its messages became durable then */
	FRAME_REWINDABLE = 0x08,   /* OPEN: the receiver may send DEMAND */
	FRAME_IDLE = 0x01,         /* DEMAND: no subscriber needs the next data now */
	FRAME_REWIND = 0x02,       /* DEMAND: requests REWOUND */
	FRAME_HASH = 0x04,         /* DEMAND: requests PREFIX frames */
	FRAME_PARTIAL = 0x01,      /* END: messages of the source are missing from a live pipe */
	FRAME_SKIPPED = 0x02,      /* END: a SEEK has skipped data */
	FRAME_FINAL = 0x01,        /* ABORT of an attempt, SETTLE: no attempt or pass will follow */
	FRAME_LAST_RECORD = 0x01,  /* ENCRYPTED: it contains the BYE */
};

/* Set in a pipe number if the frame's receiver, not its sender, opened the pipe. */
constexpr uint32_t FRAME_PIPE_PEER_INITIATED = 0x80000000;

struct frame_header {
	enum frame_type type; /* may be an unknown value */
	uint8_t flags;
	uint32_t tag; /* the same in all frames of one direction of one connection */
	uint32_t length;
	uint32_t sequence;
	uint32_t pipe_number;
	uint64_t offset;
	uint32_t payload_checksum;
	enum pipe_kind pipe_kind; /* of outgoing DATA, for link/data_splitter.h; not on the wire */
};

struct frame {
	struct frame_header header;
	struct slice payload;
};

/* Returns a name such as "OPEN", or nullptr for an unknown `type`. */
const char *frame_type_to_string(enum frame_type type);

bool frame_is_sequenced(enum frame_type type);

/* Sets the `length` and `payload_checksum` of `header` for the payload `fields`, then `body`. */
void frame_describe_payload(struct frame_header *header, const struct writer *fields,
			    const struct slice *body);

void frame_encode_header(struct writer *writer, const struct frame_header *header);

/* Returns DECODE_INVALID for a wrong magic, a wrong header checksum or an excessive length. */
[[nodiscard]] enum decode_result frame_decode_header(struct reader *reader,
						     struct frame_header *header);

/* Returns a reader of the payload. Decoders ignore bytes after the fields that they know. */
struct reader frame_create_reader(const struct frame *frame);

constexpr size_t PREFACE_SALT_SIZE = 32;

struct preface_salt {
	uint8_t bytes[PREFACE_SALT_SIZE];
};

/* PREFACE: the first frame of a connection, and the only one that is never encrypted. */
struct preface {
	uint8_t version;
	bool is_two_way;
	bool is_keyed;
	bool is_initiator;
	bool has_authorized_keys; /* it is the TLS server, and needs the identity of a key */
	bool shares_stderr;       /* --via: both peers write to the same stderr */
	bool is_subflow;          /* -P: it is added to that link, and replaces no connection */
	struct id resume_link_id; /* the link that this connection is to resume, or nil */
	struct preface_salt salt; /* only with FRAME_VERSION_ENCRYPTED */
};

/* Whether the frames after `preface` are ENCRYPTED frames. */
bool preface_starts_encrypted_stream(const struct preface *preface);

void frame_encode_preface(struct writer *writer, const struct preface *preface);
[[nodiscard]] enum decode_result frame_decode_preface(struct reader *reader,
						      struct preface *preface);

enum link_role : uint8_t { ROLE_SENDER, ROLE_RECEIVER, ROLE_RELAY, ROLE_OBSERVER };

/* HELLO: the identity and parameters of its sender, and the state needed to resume a link. */
struct hello {
	struct node node;
	struct id claimed_id; /* `node.id` as it was decoded; see admission_bind_node() */
	enum link_role role;
	bool allows_compression;
	bool supports_manifests;
	bool supports_holes;
	bool supports_batches;
	uint32_t window_bytes;    /* the initial credit of each stream that it receives */
	uint32_t window_messages; /* 0 for no limit */
	uint32_t pipe_count;      /* the number of pipes that it will open, or 0 if unknown */
	uint64_t timeout_ns;      /* its read timeout, which sets the peer's heartbeat interval */

	/* The initiator chooses these three, and the responder echoes them. */
	struct id link_id;
	uint64_t resume_timeout_ns; /* how long the link outlives a connection, or 0 */
	uint32_t generation;        /* incremented for each connection */

	uint64_t received_frame_count; /* sequenced frames only */
	struct key proof; /* with `has_proof`, derived from the link's secret; else the secret */
	bool has_proof;

	/* Of a parallel link, else 0: the limit on the peer's unacknowledged bytes. */
	uint32_t reorder_bytes;

	struct forwarding forwarding;
};

void frame_encode_hello(struct writer *writer, const struct hello *hello);
[[nodiscard]] enum decode_result frame_decode_hello(struct reader *reader, struct hello *hello,
						    struct codec_strings *strings);

/*
 * The payload of DATA is these fields, then the data. `first_message` is the number of the message
 * in which `chunk` begins; `flags` are the header's.
 */
void frame_encode_data_fields(struct writer *writer, uint8_t flags, const struct chunk *chunk,
			      uint64_t first_message);

/* Stores the inflated data in `chunk`, for the caller to release, and its start in `position`. */
[[nodiscard]] enum decode_result frame_decode_data(const struct frame *frame, struct chunk *chunk,
						   struct extent *position);

/* HOLE stands for `size` zeroes from the header's offset. It decodes to a chunk, as DATA does. */
void frame_encode_hole(struct writer *writer, uint64_t size);
[[nodiscard]] enum decode_result frame_decode_hole(const struct frame *frame, struct chunk *chunk,
						   struct extent *position);

/* END. The header's offset is the pipe's size, plus `repeated_bytes`. */
struct end_frame {
	uint64_t message_count;
	int status;
	uint64_t repeated_bytes; /* by which REWOUND frames have gone back; 0 is not encoded */
};

void frame_encode_end(struct writer *writer, const struct end_frame *end);
[[nodiscard]] enum decode_result frame_decode_end(struct reader *reader, struct end_frame *end);

/* REWOUND: the data from the header's offset on is that from `position` in the pipe. */
void frame_encode_rewound(struct writer *writer, uint64_t position);
[[nodiscard]] enum decode_result frame_decode_rewound(struct reader *reader, uint64_t *position);

/* SEEK; see pipe/prefix.h. */
void frame_encode_seek(struct writer *writer, const struct seek *seek);
[[nodiscard]] enum decode_result frame_decode_seek(struct reader *reader, struct seek *seek);

/* WANT: the window that the sender could use. 0 returns all but the initial credit. */
struct want_frame {
	uint32_t serial;
	uint64_t window_bytes;
};

void frame_encode_want(struct writer *writer, const struct want_frame *want);
[[nodiscard]] enum decode_result frame_decode_want(struct reader *reader, struct want_frame *want);

/* CREDIT. The header's offset is the number of bytes that the sink has consumed. */
struct credit {
	uint32_t serial; /* of the last WANT that returned credit */
	uint64_t byte_limit;
	uint64_t consumed_message_count;
	uint64_t durable_message_count; /* at most `consumed_message_count` */
	bool reports_durability;        /* the optional `durable_message_count` is present */
};

void frame_encode_credit(struct writer *writer, const struct credit *credit);
[[nodiscard]] enum decode_result frame_decode_credit(struct reader *reader, struct credit *credit);

/*
 * A heartbeat ACK lists a few of its sender's streams, so that a capture that starts after they
 * stalled still shows what they wait for. Links ignore the list.
 */
struct heartbeat_entry {
	uint32_t pipe_number;
	enum wait_reason wait_reason;
	uint64_t offset; /* bytes sent so far */
	const char *name;
};

void frame_encode_heartbeat_entry(struct writer *writer, const struct heartbeat_entry *entry);
[[nodiscard]] enum decode_result frame_decode_heartbeat_entry(struct reader *reader,
							      struct heartbeat_entry *entry,
							      struct codec_strings *strings);

/* The payload of ABORT, REFUSE and BYE. In BYE it is empty after a normal shutdown. */
void frame_encode_reason(struct writer *writer, const char *reason);
[[nodiscard]] enum decode_result frame_decode_reason(struct reader *reader,
						     struct codec_strings *strings);
