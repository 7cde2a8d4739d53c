#include "link/frame_cipher.h"

#include <assert.h>
#include <endian.h>

/* Type, flags, sequence, pipe and offset of the frame inside a record. */
constexpr size_t INNER_HEADER_SIZE = 18;
/* The record's header without its two checksums. */
constexpr size_t ASSOCIATED_DATA_SIZE = FRAME_HEADER_SIZE - 2 * sizeof(uint32_t);
/* A saved stream has no size limit, and an AES-GCM key does: this limits each to about 1G. */
constexpr uint64_t RECORDS_PER_EPOCH = 1024;

/* The AEAD inputs that come from the header of a record. */
struct record_parameters {
	uint8_t nonce[AEAD_NONCE_SIZE];
	uint8_t header[FRAME_HEADER_SIZE];
};

static void set_epoch(struct frame_cipher *cipher, uint64_t epoch)
{
	uint64_t salt = htobe64(epoch);

	aead_clear(&cipher->aead);
	aead_init(&cipher->aead, &cipher->stream_key, "vpipe stream records", (uint8_t *)&salt,
		  sizeof(salt));
	cipher->epoch = epoch;
}

void frame_cipher_init(struct frame_cipher *cipher, const struct key *key,
		       const struct frame *preface)
{
	struct slice salt = slice_allocate(FRAME_HEADER_SIZE + preface->payload.size);
	struct writer writer = writer_create(salt.data, salt.size);

	frame_encode_header(&writer, &preface->header);
	writer_write_bytes(&writer, preface->payload.data, preface->payload.size);
	*cipher = (struct frame_cipher){ .stream_key = key_derive(key, "vpipe stream", salt.data,
								  (uint32_t)salt.size) };
	slice_release(&salt);
	set_epoch(cipher, 0);
}

void frame_cipher_clear(struct frame_cipher *cipher)
{
	aead_clear(&cipher->aead);
	explicit_bzero(cipher, sizeof(*cipher));
}

bool frame_cipher_is_active(const struct frame_cipher *cipher)
{
	return cipher->aead.cipher != nullptr;
}

/* Selects the key of the record with `header`. The result points into `parameters`. */
static struct aead_message prepare_record(struct frame_cipher *cipher,
					  const struct frame_header *header,
					  struct record_parameters *parameters)
{
	struct writer nonce = writer_create(parameters->nonce, sizeof(parameters->nonce));
	struct writer aad = writer_create(parameters->header, sizeof(parameters->header));

	if (header->offset / RECORDS_PER_EPOCH != cipher->epoch)
		set_epoch(cipher, header->offset / RECORDS_PER_EPOCH);
	writer_write_u32(&nonce, 0);
	writer_write_u64(&nonce, header->offset);
	frame_encode_header(&aad, header);
	return (struct aead_message){ .nonce = parameters->nonce,
				      .aad = parameters->header,
				      .aad_size = ASSOCIATED_DATA_SIZE };
}

struct frame frame_cipher_encrypt(struct frame_cipher *cipher, const struct frame_header *header,
				  const struct writer *fields, const struct slice *body)
{
	size_t plaintext_size = INNER_HEADER_SIZE + fields->size + body->size;
	struct frame record = { .payload = slice_allocate(plaintext_size + AEAD_MAC_SIZE) };

	record.header =
		(struct frame_header){ .type = FRAME_ENCRYPTED,
				       .flags = header->type == FRAME_BYE ? FRAME_LAST_RECORD : 0,
				       .tag = header->tag,
				       .length = (uint32_t)record.payload.size,
				       .offset = cipher->next_record++ };
	struct writer prefix = writer_create(record.payload.data, plaintext_size);
	struct record_parameters parameters;
	struct aead_message message = prepare_record(cipher, &record.header, &parameters);

	assert(record.payload.size <= FRAME_MAX_PAYLOAD_SIZE);
	writer_write_u8(&prefix, header->type);
	writer_write_u8(&prefix, header->flags);
	writer_write_u32(&prefix, header->sequence);
	writer_write_u32(&prefix, header->pipe_number);
	writer_write_u64(&prefix, header->offset);
	writer_write_bytes(&prefix, fields->data, fields->size);
	message.body = prefix.data;
	message.body_size = prefix.size;
	message.tail = body->data;
	message.tail_size = body->size;
	aead_encrypt(&cipher->aead, &message, record.payload.data,
		     record.payload.data + plaintext_size);
	return record;
}

bool frame_cipher_decrypt(struct frame_cipher *cipher, struct frame *frame)
{
	if (frame->payload.size < INNER_HEADER_SIZE + AEAD_MAC_SIZE)
		return false;
	/* Not in place: slice_get_checksum() and the splice cache need immutable input. */
	struct slice plaintext = slice_allocate(frame->payload.size - AEAD_MAC_SIZE);
	struct reader reader = reader_create(plaintext.data, plaintext.size);
	struct record_parameters parameters;
	struct aead_message message = prepare_record(cipher, &frame->header, &parameters);

	message.body = frame->payload.data;
	message.body_size = plaintext.size;
	if (!aead_decrypt(&cipher->aead, &message, plaintext.data,
			  message.body + message.body_size)) {
		slice_release(&plaintext);
		return false;
	}
	cipher->next_record = frame->header.offset + 1;
	slice_release(&frame->payload);
	frame->header = (struct frame_header){ .tag = frame->header.tag };
	frame->header.type = reader_read_u8(&reader);
	frame->header.flags = reader_read_u8(&reader);
	frame->header.sequence = reader_read_u32(&reader);
	frame->header.pipe_number = reader_read_u32(&reader);
	frame->header.offset = reader_read_u64(&reader);
	frame->header.length = (uint32_t)reader.remaining_bytes;
	slice_advance(&plaintext, INNER_HEADER_SIZE);
	frame->payload = plaintext;
	return true;
}
