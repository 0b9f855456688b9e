package script

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// compile turns source into a function whose globals are those of environment.
func (vm *VM) compile(state *lua.LState, name string, source []byte, environment *lua.LTable) (*lua.LFunction, error) {
	if len(source) > MaxSource {
		return nil, errors.New("the script is longer than 16 MiB")
	}
	if bytes.HasPrefix(source, []byte("#!")) {
		source = append([]byte("--"), source...)
	}
	body, err := parse.Parse(bytes.NewReader(source), name)
	if syntax := new(*parse.Error); errors.As(err, syntax) {
		line := (*syntax).Pos.Line
		if line == parse.EOF {
			line, (*syntax).Token = bytes.Count(source, []byte("\n"))+1, "<eof>"
		}
		return nil, fmt.Errorf("%s:%d: %s near '%.40s'", name, line, (*syntax).Message, (*syntax).Token)
	} else if err != nil {
		return nil, err
	}
	if !new(rewriter).rewrite(reflect.ValueOf(body), 0) {
		return nil, errors.New(name + ": chunk has too many syntax levels")
	}
	// Calling a function of variable arity costs more than most scripts do, so it is one only if it may need to be.
	parameters := &ast.ParList{HasVargs: bytes.Contains(source, []byte("..."))}
	// local OPERATORS = ...; return function(...) BODY end
	prototype, err := lua.Compile([]ast.Stmt{
		&ast.LocalAssignStmt{Names: operatorNames, Exprs: []ast.Expr{&ast.Comma3Expr{}}},
		&ast.ReturnStmt{Exprs: []ast.Expr{&ast.FunctionExpr{ParList: parameters, Stmts: body}}},
	}, name)
	if err != nil {
		return nil, err
	}
	chunk := state.NewFunctionFromProto(prototype)
	chunk.Env = environment
	if state == vm.state && vm.state.GetTop() == 0 { // no script is running, to be charged for this
		vm.watchdog.work, vm.watchdog.err = 0, nil
	}
	state.Push(chunk)
	state.Call(results(state, vm.operators...), 1)
	defer state.Pop(1)
	return state.ToFunction(-1), nil
}
