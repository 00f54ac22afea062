"""The only modules that touch private LangChain or LangGraph names."""
