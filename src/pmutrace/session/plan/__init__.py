"""Compile a user-domain run into the plan that the tracer's core reads, in native/core/plan.c."""
