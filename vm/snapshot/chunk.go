package snapshot

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"runtime"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/chacha20poly1305"
)

const (
	chunkSize = 64 << 10

	nonceSize = chacha20poly1305.NonceSizeX
	tagSize   = chacha20poly1305.Overhead
	// maxSealedChunk leaves room for zstd's framing of a chunk that it cannot shrink.
	maxSealedChunk = chunkSize + 256
)

// chunkCount is how many chunks, the last perhaps short, a file is cut into.
func chunkCount(size int64) int64 { return (size + chunkSize - 1) / chunkSize }

// chunkSpan is where a chunk starts in its file, and its length.
func chunkSpan(index uint32, size int64) (offset, length int64) {
	offset = int64(index) * chunkSize
	return offset, min(chunkSize, size-offset)
}

// codec turns chunks into their stored form and back. It is safe for concurrent use.
type codec struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

func newCodec(transfers int) (*codec, error) {
	concurrency := min(transfers, runtime.GOMAXPROCS(0))
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(concurrency),
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(chunkSize), zstd.WithEncoderCRC(false))
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(concurrency),
		zstd.WithDecoderMaxMemory(2*chunkSize), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return nil, err
	}
	return &codec{encoder: encoder, decoder: decoder}, nil
}

// seal appends a chunk's stored form to pack, which has room for maxSealedChunk more.
func (c *codec) seal(pack []byte, key *chunkKey, hash chunkHash, plain []byte) []byte {
	body := len(pack) + nonceSize
	nonce := pack[len(pack):body]
	rand.Read(nonce)
	pack = c.encoder.EncodeAll(plain, pack[:body])
	return key.aead.Seal(pack[:body], nonce, pack[body:], hash[:])
}

// open decrypts a stored chunk in place, expands it into dst and checks its hash.
func (c *codec) open(dst []byte, key *chunkKey, hash chunkHash, sealed []byte) ([]byte, error) {
	nonce, body := sealed[:nonceSize], sealed[nonceSize:]
	compressed, err := key.aead.Open(body[:0], nonce, body, hash[:])
	if err != nil {
		return nil, errors.New("fails authentication")
	}
	plain, err := c.decoder.DecodeAll(compressed, dst[:0])
	if err != nil {
		return nil, errors.New("cannot be decompressed")
	}
	if key.hash(sha256.Sum256(plain)) != hash {
		return nil, errors.New("does not match its hash")
	}
	return plain, nil
}
