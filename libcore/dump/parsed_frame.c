#include "dump/parsed_frame.h"

/* Validates the responses of an ANSWER, or the heartbeat entries of an ACK. */
static enum decode_result validate_list(struct parsed_frame *parsed, struct reader *in)
{
	enum decode_result result = DECODE_OK;
	struct heartbeat_entry entry;
	struct response response;

	while (in->remaining_bytes > 0 && result == DECODE_OK)
		result = parsed->frame.header.type == FRAME_ACK
				 ? frame_decode_heartbeat_entry(in, &entry, &parsed->strings)
				 : codec_decode_response(in, &response, &parsed->strings);
	return result;
}

static enum decode_result decode_payload(struct parsed_frame *parsed)
{
	struct reader in = frame_create_reader(&parsed->frame);

	switch (parsed->frame.header.type) {
	case FRAME_PREFACE:
		return frame_decode_preface(&in, &parsed->preface);
	case FRAME_HELLO:
		return frame_decode_hello(&in, &parsed->hello, &parsed->strings);
	case FRAME_ACK:
	case FRAME_ANSWER:
		return validate_list(parsed, &in);
	case FRAME_REFUSE:
	case FRAME_BYE:
	case FRAME_ABORT:
		return frame_decode_reason(&in, &parsed->strings);
	case FRAME_LOST:
		parsed->lost_count = reader_read_u32(&in);
		return reader_get_result(&in);
	case FRAME_OPEN:
		return codec_decode_info(&in, &parsed->info, &parsed->strings);
	case FRAME_DATA:
		return frame_decode_data(&parsed->frame, &parsed->data.chunk,
					 &parsed->data.position);
	case FRAME_HOLE:
		return frame_decode_hole(&parsed->frame, &parsed->data.chunk,
					 &parsed->data.position);
	case FRAME_END:
		return frame_decode_end(&in, &parsed->end);
	case FRAME_SEEK:
		return frame_decode_seek(&in, &parsed->seek);
	case FRAME_REWOUND:
		return frame_decode_rewound(&in, &parsed->rewound_position);
	case FRAME_PREFIX:
		parsed->prefix = codec_decode_prefix(&in);
		return reader_get_result(&in);
	case FRAME_WANT:
		return frame_decode_want(&in, &parsed->want);
	case FRAME_CREDIT:
		return frame_decode_credit(&in, &parsed->credit);
	default:
		return DECODE_OK;
	}
}

void stream_decryptor_clear(struct stream_decryptor *decryptor)
{
	frame_cipher_clear(&decryptor->cipher);
	*decryptor = (struct stream_decryptor){};
}

static void decrypt_record(struct parsed_frame *parsed, struct frame_cipher *cipher,
			   struct analysis *analysis)
{
	if (!frame_cipher_is_active(cipher))
		parsed->record_error =
			analysis->config.key ? RECORD_NEEDS_PREFACE : RECORD_NEEDS_KEY;
	else if (!frame_cipher_decrypt(cipher, &parsed->frame))
		parsed->record_error = RECORD_WRONG_KEY;
	else if (parsed->frame.header.type == FRAME_ENCRYPTED)
		parsed->status = FRAME_STATUS_INVALID; /* records do not nest */
	analysis->counts.undecrypted_records += parsed_frame_has_type(parsed, FRAME_ENCRYPTED);
}

static void handle_record(struct parsed_frame *parsed, struct stream_decryptor *decryptor,
			  struct analysis *analysis)
{
	const struct frame_header *header = &parsed->frame.header;
	bool is_last = header->flags & FRAME_LAST_RECORD;

	/* A capture may miss packets, but a saved stream omits nothing. */
	analysis->counts.misordered_records +=
		analysis->is_raw && header->offset != decryptor->next_record_index;
	decryptor->next_record_index = header->offset + 1;
	decryptor->state = STREAM_ENCRYPTED;
	if (parsed->status == FRAME_STATUS_VALID)
		decrypt_record(parsed, &decryptor->cipher, analysis);
	if (is_last)
		stream_decryptor_clear(decryptor);
}

static void handle_plaintext_frame(struct parsed_frame *parsed, struct stream_decryptor *decryptor,
				   struct analysis *analysis)
{
	if (decryptor->state == STREAM_ANNOUNCED && !analysis->is_raw)
		stream_decryptor_clear(decryptor);
	if (parsed->status != FRAME_STATUS_VALID)
		return;
	/* With a key, vpipe-demux would refuse this frame, so it is listed but not extracted. */
	bool is_unauthenticated = analysis->config.key && analysis->is_raw &&
				  parsed->frame.header.type != FRAME_PREFACE;

	if (decryptor->state != STREAM_PLAINTEXT ||
	    (is_unauthenticated && analysis->config.extractor))
		parsed->status = FRAME_STATUS_INVALID;
	analysis->counts.unauthenticated_frames += is_unauthenticated;
}

void parsed_frame_decode(struct parsed_frame *parsed, struct stream_decryptor *decryptor,
			 struct analysis *analysis)
{
	bool is_record = parsed->frame.header.type == FRAME_ENCRYPTED;

	(is_record ? handle_record : handle_plaintext_frame)(parsed, decryptor, analysis);
	parsed->is_retransmit = false;
	if (parsed->status == FRAME_STATUS_VALID && decode_payload(parsed) != DECODE_OK)
		parsed->status = FRAME_STATUS_INVALID;
	if (is_record || !parsed_frame_has_type(parsed, FRAME_PREFACE) ||
	    !preface_starts_encrypted_stream(&parsed->preface))
		return;
	decryptor->state = STREAM_ANNOUNCED;
	if (analysis->config.key)
		frame_cipher_init(&decryptor->cipher, analysis->config.key, &parsed->frame);
}

bool parsed_frame_has_type(const struct parsed_frame *parsed, enum frame_type expected_type)
{
	return parsed->status == FRAME_STATUS_VALID && parsed->frame.header.type == expected_type;
}

bool parsed_frame_is_end_of_link(const struct parsed_frame *parsed)
{
	return parsed_frame_has_type(parsed, FRAME_BYE) ||
	       (parsed_frame_has_type(parsed, FRAME_ENCRYPTED) &&
		(parsed->frame.header.flags & FRAME_LAST_RECORD));
}

bool parsed_frame_has_pipe(const struct parsed_frame *parsed)
{
	enum frame_type type = parsed->frame.header.type;

	return type >= FRAME_OPEN && type <= FRAME_DEMAND && frame_type_to_string(type);
}

void parsed_frame_clear(struct parsed_frame *parsed)
{
	if (parsed_frame_has_type(parsed, FRAME_DATA))
		slice_release(&parsed->data.chunk.slice);
	slice_release(&parsed->frame.payload);
}
