"""The only modules that depend on LangGraph's insides. tests/test_langgraph_contract.py checks each use."""
