/* Decrypts and decodes a captured frame, with the codecs that links use. */
#pragma once

#include "dump/analysis.h"
#include "link/frame_cipher.h"

enum frame_status {
	FRAME_STATUS_VALID,
	FRAME_STATUS_TRUNCATED, /* the capture lacks some of its payload */
	FRAME_STATUS_CORRUPT,   /* the payload's checksum is wrong */
	FRAME_STATUS_INVALID,   /* the checksum is correct, but a field is invalid */
};

/* Why an ENCRYPTED frame was not decrypted. */
enum record_error {
	RECORD_NEEDS_KEY,
	RECORD_NEEDS_PREFACE, /* the capture lacks the PREFACE, which has the salt */
	RECORD_WRONG_KEY,     /* or the record was altered */
};

struct parsed_frame {
	struct frame frame;
	enum frame_status status; /* unless it is valid, only `frame.header` is known */
	bool is_retransmit;       /* after the link was resumed */
	union {
		struct preface preface;
		struct hello hello;
		struct pipe_info info;
		struct {
			struct chunk chunk;
			struct extent position;
		} data;
		struct end_frame end;
		struct want_frame want;
		struct seek seek;
		struct prefix prefix;
		uint64_t rewound_position;
		struct credit credit;
		uint32_t lost_count;
		enum record_error record_error;
	};
	struct codec_strings strings;
};

/* A keyed one-way link goes through these in order; its last record returns it to the first. */
enum stream_encryption {
	STREAM_PLAINTEXT,
	STREAM_ANNOUNCED, /* by a PREFACE; in a trace, plaintext frames follow nevertheless */
	STREAM_ENCRYPTED,
};

/* The encryption state of one direction of a connection. Zero-initialise it. */
struct stream_decryptor {
	enum stream_encryption state;
	struct frame_cipher cipher; /* active if there is a key, and the PREFACE was captured */
	uint64_t next_record_index;
};

/* Returns `decryptor` to STREAM_PLAINTEXT. */
void stream_decryptor_clear(struct stream_decryptor *decryptor);

/*
 * Fills in `parsed` from its `frame` and `status`. A record that can be decrypted is first replaced
 * by the frame inside; a plaintext frame among records becomes invalid. Authentication failures are
 * counted in `analysis`. Lists are only validated: read them with frame_create_reader().
 */
void parsed_frame_decode(struct parsed_frame *parsed, struct stream_decryptor *decryptor,
			 struct analysis *analysis);

/* Whether `parsed` is valid and of `expected_type`. */
bool parsed_frame_has_type(const struct parsed_frame *parsed, enum frame_type expected_type);

/* Whether `parsed` is a BYE, or an undecrypted record that is flagged as containing one. */
bool parsed_frame_is_end_of_link(const struct parsed_frame *parsed);

/* Whether `parsed` refers to a pipe. */
bool parsed_frame_has_pipe(const struct parsed_frame *parsed);

void parsed_frame_clear(struct parsed_frame *parsed);
