package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/server"
)

const module = "example.com/jobtracker/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// signature leaves out the names of parameters, which callers do not see.
func signature(s *types.Signature, text func(types.Type) string) string {
	list := func(tuple *types.Tuple) (parts []string) {
		for v := range tuple.Variables() {
			parts = append(parts, text(v.Type()))
		}
		return parts
	}
	parameters := list(s.Params())
	if last := len(parameters) - 1; s.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	return fmt.Sprintf("(%s) (%s)", strings.Join(parameters, ", "), strings.Join(list(s.Results()), ", "))
}

// exported lists a package's names, one line for each thing that a program could depend on.
func exported(pkg *types.Package) (lines []string) {
	text := func(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
	for _, name := range pkg.Scope().Names() {
		add := func(format string, args ...any) {
			lines = append(lines, pkg.Name()+"."+name+fmt.Sprintf(format, args...))
		}
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			if object.Exported() && name != "ProtocolVersion" {
				add(" const %s = %s", text(object.Type()), object.Val().ExactString())
			} else if object.Exported() {
				add(" const %s", text(object.Type()))
			}
		case *types.Var:
			if object.Exported() {
				add(" var %s", text(object.Type()))
			}
		case *types.Func:
			if object.Exported() {
				add(" func%s", signature(object.Signature(), text))
			}
		case *types.TypeName:
			if !object.Exported() {
				continue
			}
			if fields, ok := object.Type().Underlying().(*types.Struct); !ok {
				// For an interface this is all of its methods, since one more would break whoever implements it.
				add(" type %s", text(object.Type().Underlying()))
			} else {
				add(" type struct")
				for field := range fields.Fields() {
					if field.Exported() {
						add(".%s %s", field.Name(), text(field.Type()))
					}
				}
			}
			for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
				if f := method.Obj().(*types.Func); f.Exported() && !generated(object, f) {
					add(".%s%s", f.Name(), signature(f.Signature(), text))
				}
			}
		}
	}
	return lines
}

// generated reports whether a method follows from a message's fields, which are listed already.
func generated(owner *types.TypeName, method *types.Func) bool {
	return owner.Pkg().Name() == "api" && (strings.HasPrefix(method.Name(), "Get") ||
		slices.Contains([]string{"Descriptor", "Enum", "EnumDescriptor", "Number", "ProtoMessage", "ProtoReflect", "Reset", "String", "Type"}, method.Name()))
}

func TestTheGoAPIHolds(t *testing.T) {
	archives := map[string]string{}
	for line := range strings.Lines(string(must(exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", module+"client").Output()))) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	var names []string
	for _, path := range strings.Fields(string(must(exec.Command("go", "list", module+"api/...", module+"client/...").Output()))) {
		if archives[path] == "" {
			archives[path] = strings.TrimSpace(string(must(exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output())))
		}
		names = append(names, exported(must(packages.Import(path)))...)
	}
	Hold(t, "go-names", names)
}

func TestRoutesHold(t *testing.T) {
	var routes []string
	for _, route := range server.Routes() {
		// What only members call may change, behind the cluster's version.
		if route.Needs&(auth.Open|auth.Read|auth.Submit|auth.Admin|auth.Master) != 0 {
			routes = append(routes, route.Pattern)
		}
	}
	Hold(t, "routes", routes)
}

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestALossOrAnAdditionIsNoticed(t *testing.T) {
	if *pin {
		t.Skip("it would pin its made-up name")
	}
	routes := strings.Split(strings.TrimSpace(string(must(os.ReadFile("testdata/surface/routes.txt")))), "\n")
	r := &recorder{TB: t}
	Hold(r, "routes", append(slices.Clone(routes[1:]), "GET /new"))
	if len(r.failures) != 2 || !strings.HasSuffix(r.failures[0], "changed:\n  "+routes[0]) || !strings.HasSuffix(r.failures[1], "GET /new") {
		t.Errorf("got %q", r.failures)
	}
}
