/* The codec for the records in NOTICE and FEEDBACK datagrams, as vpipe-datagram(5) specifies. */
#pragma once

#include "group/fec.h"
#include "group/subscription_report.h"
#include "pipe/chunk.h"
#include "pipe/codec.h"

constexpr size_t RECORD_HEADER_SIZE = 3;
constexpr size_t MAX_RECORD_SIZE = 1400; /* when encoding; the decoder accepts longer records */
constexpr size_t MAX_RECORD_REASON_LENGTH = 511;

enum record_type : uint8_t {
	/* In a NOTICE. */
	RECORD_OFFER = 1,
	RECORD_RECEIPT = 2,
	RECORD_PACERS = 3,
	RECORD_BYE = 4,    /* no fields: the sender is leaving */
	RECORD_CENSUS = 5, /* no fields: each receiver must report its subscriptions */
	RECORD_DEFER = 6,
	/* In a FEEDBACK. */
	RECORD_PROGRESS = 16,
	RECORD_REQUEST = 17,
	RECORD_ANSWERS = 18,
	RECORD_PASS = 19,
	RECORD_LEAVE = 20, /* no fields: the receiver is leaving */
	RECORD_HOLDING = 21,
};

enum offer_state : uint8_t { OFFER_OPEN, OFFER_ENDED, OFFER_ABORTED };

/* Announces a pipe and its state. The sender repeats it for as long as it has the pipe. */
struct offer_record {
	uint32_t pipe_number;
	enum offer_state state;
	bool is_started;
	bool is_in_join_phase; /* the sender waits for a PROGRESS or a PASS from each receiver */
	bool is_joinable;      /* a new receiver would be admitted */
	bool is_partial;       /* messages of the source are missing from a live pipe */
	bool is_rewindable;    /* a receiver that is late or deferred can wait for a further pass */
	bool is_resumable;     /* with that: a receiver keeps its data if the sender fails */
	uint32_t oldest_block; /* the first block that can still be repaired */
	uint32_t next_block;   /* all earlier blocks have been sent */
	struct extent sent;    /* the payload of those blocks; the total, once the pipe has ended */
	int status;            /* of the source command of an ended pipe, or STATUS_NONE */
	enum wait_reason wait_reason; /* diagnostic */
	uint64_t blocking_tag;        /* diagnostic: the receiver whose window is full, or 0 */
	struct pipe_info info;
	const char *reason; /* of an abort, else "" */
};

enum receipt_kind : uint8_t {
	RECEIPT_ADMITTED,
	RECEIPT_POLLED,  /* admitted, and the receiver must send a PROGRESS now */
	RECEIPT_REFUSED, /* not admitted, or no longer */
	RECEIPT_GONE,    /* the sender no longer has the pipe */
};

/* Acknowledges a PROGRESS or an ANSWERS of one receiver. */
struct receipt_record {
	uint64_t receiver_tag; /* also a challenge, which a replayed RECEIPT cannot match */
	uint32_t pipe_number;
	enum receipt_kind kind;
	uint32_t first_block;    /* at which the receiver starts */
	uint32_t response_count; /* accepted so far, plus 1 for the final flag */
	const char *reason;      /* of a refusal, else "" */
};

/* Tells a receiver that the running pass does not serve it, and that a further one will. */
struct defer_record {
	uint64_t receiver_tag;
	uint32_t pipe_number;
	/* Of the sender: it orders this record and the receiver's admissions. */
	uint32_t next_block;
	bool is_verifying;  /* the sender still compares what a late receiver has kept */
	struct prefix kept; /* the result of that; empty once a pass has served the receiver */
};

/* Lists the limiting receivers, which must reply to polls. */
struct pacers_record {
	bool is_poll;
	size_t count;
	uint64_t tags[MAX_LIMITING_RECEIVERS];
};

/* Requests admission to a pipe; afterwards, a cumulative acknowledgement and window update. */
struct progress_record {
	uint32_t pipe_number;
	bool is_admitted;
	bool has_backlog; /* complete blocks, or a full message window, are waiting for the sink */
	bool forbids_compression;
	bool supports_holes;
	uint32_t next_block;     /* the receiver has all earlier blocks */
	uint32_t credit_bytes;   /* the block_compute_cost() that it accepts from `next_block` on */
	uint64_t consumed_bytes; /* by the sink */
	bool has_message_credit;
	uint32_t message_credit; /* the number of messages that may end from `next_block` on */

	/* For a rewindable pipe. */
	bool can_wait;          /* the receiver understands DEFER */
	bool has_all_blocks;    /* and the OFFER that ends the pipe, so it needs no pass */
	bool is_waiting;        /* it is deferred, and has no backlog */
	uint64_t resume_offset; /* with `is_waiting`, the bytes that it has; otherwise 0 */
};

/* The NACK for one block. */
struct request_record {
	uint32_t pipe_number;
	uint32_t block_id;
	unsigned needed_count; /* symbols of any kind; MAX_SOURCE_SYMBOLS if none has arrived */
	struct symbol_bitmap missing;
};

/* Carries the responses of the subscribers behind one receiver. */
struct answers_record {
	uint32_t pipe_number;
	uint32_t first_index; /* the number of earlier responses from this receiver */
	bool is_final;        /* no response follows these */
	struct reader list;   /* for codec_decode_response(), until it is empty */
};

struct record {
	enum record_type type; /* may be unknown; the caller then skips the record */
	union {
		struct offer_record offer;
		struct receipt_record receipt;
		struct defer_record defer;
		struct pacers_record pacers;
		struct progress_record progress;
		struct request_record request;
		struct answers_record answers;
		struct holding_record holding;
		uint32_t pass_pipe_number; /* the pipe that the receiver will not join */
	};
};

/* Returns a static string, such as "OFFER", or nullptr if `type` is unknown. */
const char *record_get_type_name(enum record_type type);

void record_encode(struct writer *writer, const struct record *record);

/*
 * Decodes the next record, whose pointers refer into `strings` and into the input. Returns
 * DECODE_INCOMPLETE if `reader` is empty.
 */
[[nodiscard]] enum decode_result record_decode(struct reader *reader, struct record *record,
					       struct codec_strings *strings);

/* Whether the rest of `reader` consists of valid records. */
[[nodiscard]] bool record_validate_all(struct reader reader);

/* Stores the `pipe_number` of `record`. Returns false if its type has none. */
[[nodiscard]] bool record_get_pipe_number(const struct record *record, uint32_t *pipe_number);
