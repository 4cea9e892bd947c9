package jobfile

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
)

// A parameter's value is put into a command only as a whole argument, and never as one that is known to be code.

var (
	shellName       = lazy.Regexp(`^(a|ba|da|k|mk|z)?sh$`)
	shellLineFlag   = lazy.Regexp(`^-[a-zA-Z]*c[a-zA-Z]*$`)
	shellValueFlag  = lazy.Regexp(`^([-+][a-zA-Z]*[oO]|--rcfile|--init-file)$`)
	interpreterName = lazy.Regexp(`^(python|pypy|perl|ruby|node|nodejs|Rscript|php|lua|julia|fish|t?csh|pwsh)[0-9.]*$`)
	codeFlag        = lazy.Regexp(`^(-[a-zA-Z]*[ceErp]|--eval|--command)$`)
)

func isOption(word string) bool { return strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+") }

// findShellLine returns the position of the line that a shell is to run, or -1. The shell may follow a program such as env.
func findShellLine(argv []string) int {
	shell := slices.IndexFunc(argv, func(word string) bool { return shellName().MatchString(path.Base(word)) })
	takesLine := false
	for i := shell + 1; shell >= 0 && i < len(argv); i++ {
		takesLine = takesLine || shellLineFlag().MatchString(argv[i])
		switch {
		case shellValueFlag().MatchString(argv[i]):
			i++
		case isOption(argv[i]):
		case takesLine:
			return i
		default:
			return -1
		}
	}
	return -1
}

// endsBeforeCode reports whether some words end as `python3 -u -c` does.
func endsBeforeCode(words []string) bool {
	for i, word := range slices.Backward(words) {
		if !isOption(word) {
			return i < len(words)-1 && interpreterName().MatchString(path.Base(word)) && codeFlag().MatchString(words[len(words)-1])
		}
	}
	return false
}

// fillArguments leaves a shell's line as it is, since the shell has the parameters as variables.
func (p params) fillArguments(argv []string) (filled []string, err error) {
	filled, line := slices.Clone(argv), findShellLine(argv)
	for i, word := range argv {
		switch use := p.usedIn(word); {
		case use == word && use != "" && (i == line || endsBeforeCode(argv[:i])):
			err = fmt.Errorf("the value of %s would be run as code; have the code read the variable %s", use, nameIn(use))
		case i == line:
		case paramUse().FindString(word) == word:
			filled[i], err = p.fill(word)
		case use != "":
			err = fmt.Errorf(`%[1]s is only a part of argument %[2]d, where its value could become code; make it an argument of its own, or write the command as text, with "%[1]s" in double quotes`, use, i)
		}
		if err != nil {
			return nil, err
		}
	}
	return filled, nil
}

// checkProgram is for the text of a mapper or its like, in which only a shell can expand a parameter.
func (p params) checkProgram(text string) error {
	words := command.Split(text)
	line := findShellLine(words)
	for i, word := range words {
		if use := p.usedIn(word); use != "" && (i != line || use == word) {
			return fmt.Errorf(`%[1]s is never put into a mapper's or a reducer's text; it is a variable there, so write sh -c 'PROGRAM "%[1]s"'`, use)
		}
	}
	return nil
}
