package api

import (
	"context"
	"time"

	"paddock/api/wire"
	"paddock/fleet/code"
)

// InCodeContext is the parameters of every route about one context of the code interpreter.
type InCodeContext struct {
	InSandbox
	ContextID string `path:"context_id"`
}

func (s *server) codeRoutes() {
	const contexts = " /v1/sandboxes/{id}/code/contexts"
	const one = contexts + "/{context_id}"
	route(s, "POST /v1/sandboxes/{id}/code", "runCode", "Run a cell in the code interpreter", s.runCode)
	route(s, "POST"+contexts, "createCodeContext", "Start a context with state of its own", s.createCodeContext, creates)
	route(s, "GET"+contexts, "listCodeContexts", "List the code interpreter's contexts", s.listCodeContexts)
	route(s, "DELETE"+one, "deleteCodeContext", "End a context", s.deleteCodeContext)
	route(s, "POST"+one+"/restart", "restartCodeContext", "Clear a context's state", s.restartCodeContext)
	route(s, "POST"+one+"/interrupt", "interruptCodeContext", "Interrupt a context's running cell", s.interruptCodeContext)
}

func (s *server) runCode(ctx context.Context, in *struct {
	InSandbox
	Body wire.RunCode
},
) (*body[wire.CodeOutput], error) {
	b := in.Body
	return answer(func(output code.Output) wire.CodeOutput {
		return wire.CodeOutput{
			Stdout: output.Stdout, Stderr: output.Stderr, Error: (*wire.CodeError)(output.Error),
			Results:        convertAll(output.Results, func(r code.Result) wire.CodeResult { return wire.CodeResult(r) }),
			ExecutionCount: output.ExecutionCount, Truncated: output.Truncated,
		}
	})(s.Code.Run(ctx, in.target(ctx), code.Cell{
		Code: b.Code, Language: b.Language, Context: b.ContextID, Env: b.Env, Timeout: time.Duration(orZero(b.TimeoutSeconds)) * time.Second,
	}))
}

func (s *server) createCodeContext(ctx context.Context, in *struct {
	InSandbox
	Body *wire.CreateCodeContext
},
) (*body[wire.CodeContext], error) {
	b := orZero(in.Body)
	return answer(codeContextOnWire)(s.Code.CreateContext(ctx, in.target(ctx), b.Language, b.Cwd))
}

func (s *server) listCodeContexts(ctx context.Context, in *InSandbox) (*body[wire.List[wire.CodeContext]], error) {
	return answer(func(all []code.Context) wire.List[wire.CodeContext] {
		return wire.List[wire.CodeContext]{Items: convertAll(all, codeContextOnWire)}
	})(s.Code.Contexts(ctx, in.target(ctx)))
}

func (s *server) deleteCodeContext(ctx context.Context, in *InCodeContext) (*struct{}, error) {
	return nil, s.Code.DeleteContext(ctx, in.target(ctx), in.ContextID)
}

func (s *server) restartCodeContext(ctx context.Context, in *InCodeContext) (*struct{}, error) {
	return nil, s.Code.RestartContext(ctx, in.target(ctx), in.ContextID)
}

func (s *server) interruptCodeContext(ctx context.Context, in *InCodeContext) (*struct{}, error) {
	return nil, s.Code.InterruptContext(ctx, in.target(ctx), in.ContextID)
}

func codeContextOnWire(c code.Context) wire.CodeContext { return wire.CodeContext(c) }
