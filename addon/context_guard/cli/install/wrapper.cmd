@echo off
rem Written by `ctxguard install`. It starts the real program behind a guard, or else alone.
setlocal
set "PATH=%PATH:@FOLDER@=%;@FOUND_IN@"
set NoDefaultCurrentDirectoryInExePath=1
"@PYTHON@" -P -c "import context_guard.cli.run.entry" <nul >nul 2>nul
if errorlevel 1 goto alone
"@PYTHON@" -P -c "from context_guard.cli.run.entry import wrapped; raise SystemExit(wrapped())" "@CONFDIR@" @NAME@ %*
exit /b %errorlevel%
:alone
echo ctxguard: warning: running unguarded: ctxguard is gone or broken 1>&2
call @NAME@ %*
exit /b %errorlevel%
