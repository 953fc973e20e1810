package server

import (
	"bufio"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

const archiveBufferBytes = 128 << 10

func (s *Server) pack(w http.ResponseWriter, query url.Values) error {
	reply := &archiveReply{w: w}
	out := bufio.NewWriterSize(reply, archiveBufferBytes)
	err := s.files.Pack(query.Get(guestpb.PathParam), actor(query), out)
	switch {
	case err == nil:
		_ = out.Flush() // fails only if the host has gone
	case !reply.begun:
		return err
	default:
		failure, _ := proto.Marshal(fileError(err)) // a FileError always encodes
		w.Header().Set(guestpb.ErrorTrailer, base64.StdEncoding.EncodeToString(failure))
	}
	return nil
}

// archiveReply sends its headers with the first bytes, so that an early failure is a plain refusal.
type archiveReply struct {
	w     http.ResponseWriter
	begun bool
}

func (r *archiveReply) Write(data []byte) (int, error) {
	if !r.begun {
		r.begun = true
		r.w.Header().Set("Content-Type", "application/x-tar")
		r.w.Header().Set("Trailer", guestpb.ErrorTrailer)
	}
	return r.w.Write(data)
}

func (s *Server) unpack(w http.ResponseWriter, query url.Values, body io.Reader) error {
	entry, err := s.files.Unpack(query.Get(guestpb.PathParam), actor(query), query.Get(guestpb.OwnerParam), body)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, entry)
}
