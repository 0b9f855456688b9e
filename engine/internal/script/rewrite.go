package script

import (
	"reflect"
	"slices"
	"strconv"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
)

// gopher-lua 1.1.2 compiles some Lua wrongly, and runs some differently. Each such construct is rewritten, in the syntax
// tree, into ones that it gets right, or into a call of one of the operators in operators.go.

// maxSyntaxDepth keeps the compiler, which recurses, within the stack.
const maxSyntaxDepth = 5000

// rewriter corrects a syntax tree from the top down.
type rewriter struct {
	functions int // seen so far
}

// rewrite reports whether the tree is shallow enough.
func (r *rewriter) rewrite(node reflect.Value, depth int) bool {
	switch node.Kind() {
	case reflect.Interface:
		if replacement := correct(node.Interface()); replacement != nil {
			node.Set(reflect.ValueOf(replacement))
		}
		before := r.functions
		if depth >= maxSyntaxDepth || !r.rewrite(node.Elem(), depth+1) {
			return false
		}
		correctLoop(node.Interface(), r.functions > before)
	case reflect.Pointer:
		if node.Type() == reflect.TypeFor[*ast.FunctionExpr]() {
			r.functions++
		}
		return r.rewrite(node.Elem(), depth)
	case reflect.Slice:
		for i := range node.Len() {
			if !r.rewrite(node.Index(i), depth) {
				return false
			}
		}
	case reflect.Struct:
		for _, field := range node.Fields() {
			if field.CanSet() && !r.rewrite(field, depth) {
				return false
			}
		}
	}
	return true
}

// correct changes one node in place, or returns another to take its place.
func correct(node any) ast.PositionHolder {
	switch node := node.(type) {
	case *ast.NumberExpr: // 010 would be octal, and 1e999 not a number
		if n, ok := parseNumber(node.Value); ok {
			node.Value = strconv.FormatFloat(n, 'g', -1, 64)
		}
	case *ast.StringConcatOpExpr: // it would spell numbers differently, and have no limit
		return concatCall(node)
	case *ast.ArithmeticOpExpr:
		if node.Operator == "%" { // it would be slow, and round differently
			return operatorCall(node, moduloName, node.Lhs, oneValue(node.Rhs))
		}
	case *ast.NumberForStmt: // it would refuse a string, such as ARGV[1]
		for _, bound := range []*ast.Expr{&node.Init, &node.Limit, &node.Step} {
			switch (*bound).(type) {
			case nil, *ast.NumberExpr, *ast.UnaryLenOpExpr, *ast.UnaryMinusOpExpr, *ast.ArithmeticOpExpr:
			default:
				*bound = operatorCall(node, boundName, oneValue(*bound))
			}
		}
	case *ast.TableExpr:
		return correctConstructor(node)
	case *ast.AssignStmt:
		if _, toName := node.Lhs[0].(*ast.IdentExpr); len(node.Lhs) > 1 || len(node.Rhs) > 1 || toName && needsOwnRegister(node.Rhs[0]) {
			return assignInTurn(node)
		} else if stack := poppedStack(node); stack != nil {
			return at(node, &ast.FuncCallStmt{Expr: operatorCall(node, popName, stack)})
		}
	}
	return nil
}

// at gives a new node the lines of an old one.
func at[N ast.PositionHolder](old ast.PositionHolder, node N) N {
	node.SetLine(old.Line())
	node.SetLastLine(old.LastLine())
	return node
}

func operatorCall(old ast.PositionHolder, name string, operands ...ast.Expr) ast.Expr {
	return at(old, &ast.FuncCallExpr{Func: at(old, &ast.IdentExpr{Value: name}), Args: operands, AdjustRet: true})
}

// adjustment returns the switch that cuts an expression's values down to one, or nil if it has only one anyway.
func adjustment(expression ast.Expr) *bool {
	switch expression := expression.(type) {
	case *ast.FuncCallExpr:
		return &expression.AdjustRet
	case *ast.Comma3Expr:
		return &expression.AdjustRet
	}
	return nil
}

// oneValue keeps an expression to one value, even at the end of a list.
func oneValue(expression ast.Expr) ast.Expr {
	if adjust := adjustment(expression); adjust != nil {
		*adjust = true
	}
	return expression
}

func concatCall(chain *ast.StringConcatOpExpr) ast.Expr {
	var operands []ast.Expr
	var last ast.Expr
	for link, more := chain, true; more; link, more = last.(*ast.StringConcatOpExpr) {
		operands, last = append(operands, link.Lhs), link.Rhs
	}
	return operatorCall(chain, concatName, append(operands, oneValue(last))...)
}

// assignInTurn takes every operand of an assignment into a variable of its own before it assigns any. The compiler
// would work in the target's own register, so that "a, b = b, a" made both b, and "a = f() and b" could leave a as it was.
func assignInTurn(statement *ast.AssignStmt) ast.Stmt {
	held := at(statement, new(ast.LocalAssignStmt))
	variable := func() ast.Expr {
		held.Names = append(held.Names, "(held "+strconv.Itoa(len(held.Names))+")")
		return at(statement, &ast.IdentExpr{Value: held.Names[len(held.Names)-1]})
	}
	for _, target := range statement.Lhs {
		if field, ok := target.(*ast.AttrGetExpr); ok {
			held.Exprs = append(held.Exprs, field.Object, field.Key)
			field.Object, field.Key = variable(), variable()
		}
	}
	held.Exprs = append(held.Exprs, statement.Rhs...)
	block := at(statement, &ast.DoBlockStmt{Stmts: []ast.Stmt{held}})
	for _, target := range statement.Lhs {
		block.Stmts = append(block.Stmts, at(statement, &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{variable()}}))
	}
	slices.Reverse(block.Stmts[1:]) // Lua assigns from the right
	return block
}

// needsOwnRegister reports whether an expression has and or or at its top, or is a call in parentheses or will become one.
func needsOwnRegister(expression ast.Expr) bool {
	switch expression := expression.(type) {
	case *ast.LogicalOpExpr, *ast.StringConcatOpExpr, *ast.TableExpr:
		return true
	case *ast.ArithmeticOpExpr:
		return expression.Operator == "%"
	case *ast.FuncCallExpr:
		return expression.AdjustRet
	}
	return false
}

// poppedStack returns the t of "t[#t] = nil". That would leave a nil at the end of the array, for each later # to
// step over.
func poppedStack(statement *ast.AssignStmt) ast.Expr {
	field, isField := statement.Lhs[0].(*ast.AttrGetExpr)
	if _, isNil := statement.Rhs[0].(*ast.NilExpr); !isNil || !isField {
		return nil
	}
	if length, ok := field.Key.(*ast.UnaryLenOpExpr); ok {
		stack, _ := field.Object.(*ast.IdentExpr)
		if measured, _ := length.Expr.(*ast.IdentExpr); stack != nil && measured != nil && stack.Value == measured.Value {
			return stack
		}
	}
	return nil
}

// correctConstructor keeps a keyed field to one value, and gives the elements of a long list their keys: the compiler
// stores them in batches, and miscounts at the edges of those.
func correctConstructor(table *ast.TableExpr) ast.Expr {
	var listed []*ast.Field
	for _, field := range table.Fields {
		if field.Key == nil {
			listed = append(listed, field)
		} else {
			oneValue(field.Value)
		}
	}
	if len(listed) < lua.FieldsPerFlush {
		return table
	}
	for i, field := range listed {
		field.Key = at(field.Value, &ast.NumberExpr{Value: strconv.Itoa(i + 1)})
	}
	last := listed[len(listed)-1]
	if adjust := adjustment(last.Value); adjust == nil || *adjust || last != table.Fields[len(table.Fields)-1] {
		return table
	}
	table.Fields = table.Fields[:len(table.Fields)-1]
	return operatorCall(table, spreadName, table, last.Key, last.Value)
}

// correctLoop starts a loop's body with a variable. That keeps a jump from being its first instruction, which the
// compiler would follow to a wrong place. A loop with closures also gets one that is never made: break closes the
// variables of inner blocks only if the body has a captured one of its own by then.
func correctLoop(node any, hasClosures bool) {
	const name = "(loop)"
	var body *[]ast.Stmt
	jumpsToBody := true
	switch loop := node.(type) {
	case *ast.WhileStmt:
		body = &loop.Stmts
		_, jumpsToBody = loop.Condition.(*ast.TrueExpr)
	case *ast.NumberForStmt:
		body, jumpsToBody = &loop.Stmts, false
	case *ast.GenericForStmt:
		body = &loop.Stmts
	case *ast.RepeatStmt:
		body = &loop.Stmts
	default:
		return
	}
	if hasClosures {
		closure := &ast.FunctionExpr{ParList: new(ast.ParList), Stmts: []ast.Stmt{&ast.ReturnStmt{Exprs: []ast.Expr{&ast.IdentExpr{Value: name}}}}}
		never := &ast.IfStmt{Condition: new(ast.FalseExpr), Then: []ast.Stmt{&ast.ReturnStmt{Exprs: []ast.Expr{closure}}}}
		*body = slices.Insert(*body, 0, ast.Stmt(never))
	}
	if hasClosures || jumpsToBody {
		*body = slices.Insert(*body, 0, ast.Stmt(&ast.LocalAssignStmt{Names: []string{name}}))
	}
}
